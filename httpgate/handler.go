// Package httpgate serves writegate actions over net/http.
//
//	mux.Handle("PATCH /guilds/{guildID}/settings", httpgate.Handle(update))
//
// A success is the result as JSON, and an error is application/problem+json.
// Both carry the call's metadata as headers.
package httpgate

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/forwarded"
	"github.com/writegate/writegate/internal/pathvalues"
)

// Authenticator identifies a caller by a JWT, an API key or a signature. It
// returns the zero Identity if the request has no such credentials; the session
// cookie is then tried. A plain error becomes authentication_required. It may
// read the request's body without using it up.
type Authenticator func(r *http.Request) (writegate.Identity, error)

// Decoder replaces the strict decoding of body and query, for example to keep the
// raw body. The size limit and the path values still apply. A plain error becomes
// input_invalid.
type Decoder[In any] func(r *http.Request, body []byte, in *In) error

// Responder writes the answer, for a success, a replay or an error. The metadata
// headers are already set. JSON and Problem write the default answers.
type Responder[Out any] func(w http.ResponseWriter, r *http.Request, res writegate.Result[Out], err error)

// Handler is an action as an http.Handler. Its With methods return changed copies.
type Handler[In, Out any] struct {
	action       *writegate.Action[In, Out]
	authenticate Authenticator
	decode       Decoder[In]
	respond      Responder[Out]
	status       int
	path         pathvalues.Source
}

// Handle returns the handler of an action.
func Handle[In, Out any](action *writegate.Action[In, Out]) Handler[In, Out] {
	return Handler[In, Out]{action: action, status: http.StatusOK, path: pathvalues.For[In]()}
}

// WithAuthenticator sets the application's own authenticator.
func (h Handler[In, Out]) WithAuthenticator(a Authenticator) Handler[In, Out] {
	h.authenticate = a
	return h
}

// WithDecoder sets the application's own decoder.
func (h Handler[In, Out]) WithDecoder(d Decoder[In]) Handler[In, Out] {
	h.decode = d
	return h
}

// WithResponder sets the application's own responder.
func (h Handler[In, Out]) WithResponder(r Responder[Out]) Handler[In, Out] {
	h.respond = r
	return h
}

// WithStatus sets the status of a success, such as 201, where there is no responder.
func (h Handler[In, Out]) WithStatus(status int) Handler[In, Out] {
	h.status = status
	return h
}

// ServeHTTP runs the action. The body is read before the action's timeout starts,
// so give the server a ReadTimeout.
func (h Handler[In, Out]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r, giveBack := borrow(h.path.SetOn(r))
	defer giveBack()
	res, err := h.action.Serve(r.Context(), h.envelope(r))
	setMeta(w.Header(), res.Meta, err)
	switch {
	case h.respond != nil:
		h.respond(w, r, res, err)
	case err != nil:
		Problem(w, err)
	default:
		JSON(w, h.status, res.Value)
	}
}

func (h Handler[In, Out]) envelope(r *http.Request) writegate.Envelope[In] {
	e := writegate.Envelope[In]{
		Method: r.Method, Header: r.Header, Peer: forwarded.Parse(r.RemoteAddr),
		PathValue: r.PathValue, Query: r.URL.RawQuery, Body: r.Body,
	}
	if h.authenticate != nil {
		e.Authenticate = func(ctx context.Context, body []byte) (writegate.Identity, error) {
			return h.authenticate(rewound(ctx, r, body))
		}
	}
	if h.decode != nil {
		e.Decode = func(ctx context.Context, body []byte, in *In) error {
			return h.decode(rewound(ctx, r, body), body, in)
		}
	}
	return e
}

// rewound returns the request with the call's deadline and a body that is unread.
func rewound(ctx context.Context, r *http.Request, body []byte) *http.Request {
	r = r.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return r
}

// JSON writes a success. The write has committed by then, so a value that cannot
// be encoded is answered as null, with the post-commit issue "encode".
func JSON[T any](w http.ResponseWriter, status int, value T) {
	if status == http.StatusNoContent {
		w.WriteHeader(status)
		return
	}
	body, err := json.Marshal(value)
	if err != nil {
		slog.Error("writegate: a result cannot be encoded as JSON", "request_id", w.Header().Get(requestIDHeader), "error", err)
		w.Header().Add(issuesHeader, "encode")
		body = []byte("null")
	}
	write(w, status, "application/json", body)
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n')) // A client that has gone can be told nothing.
}
