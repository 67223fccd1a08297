// Package httpgate serves writegate actions over net/http.
//
//	mux.Handle("PATCH /guilds/{guildID}/settings", httpgate.Handle(update))
//
// A success is the result as JSON, and an error is application/problem+json.
// Both carry the call's metadata as headers.
package httpgate

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/web"
)

// Authenticator identifies a caller by a JWT, an API key or a signature. It
// returns the zero Identity if the request has no such credentials; the session
// cookie is then tried. It may read the request's body without using it up.
//
// A plain error is logged and becomes authentication_required, on which clients log
// their users out. If the credentials cannot be checked for now, return an error that
// wraps writegate.CodeStoreUnavailable.
type Authenticator func(r *http.Request) (writegate.Identity, error)

// Decoder replaces the strict decoding of body and query, for example to keep the
// raw body. The size limit and the path values still apply. A plain error becomes
// input_invalid. The temporary files of a multipart form that it parses on r are
// removed once the action's callbacks and the responder have returned.
type Decoder[In any] func(r *http.Request, body []byte, in *In) error

// Responder writes the answer, for a success, a replay or an error. The metadata
// headers are already set. JSON and Problem write the default answers.
//
// It can read the body again, as with r.PostFormValue, to show a form with its errors.
// The body is empty if it was too large, was cut short or has not passed the origin check.
type Responder[Out any] func(w http.ResponseWriter, r *http.Request, res writegate.Result[Out], err error)

// Handler is an action as an http.Handler. Its With methods return changed copies.
type Handler[In, Out any] struct {
	route
	action       *writegate.Action[In, Out]
	authenticate Authenticator
	decode       Decoder[In]
	respond      Responder[Out]
	status       int
	path         web.PathValues
}

// Handle returns the handler of an action.
func Handle[In, Out any](action *writegate.Action[In, Out]) Handler[In, Out] {
	return Handler[In, Out]{action: action, status: http.StatusOK, path: web.PathValuesFor[In]()}.described()
}

// route lets package openapi in, without exporting a way.
type route = access.Door[access.Route]

func (h Handler[In, Out]) described() Handler[In, Out] {
	h.route = access.NewDoor(access.Route{
		Action: h.action, In: reflect.TypeFor[In](), Out: reflect.TypeFor[Out](), Status: h.status,
		Authenticator: h.authenticate != nil, Decoder: h.decode != nil, Responder: h.respond != nil,
	})
	return h
}

// WithAuthenticator sets the application's own authenticator.
func (h Handler[In, Out]) WithAuthenticator(a Authenticator) Handler[In, Out] {
	h.authenticate = a
	return h.described()
}

// WithDecoder sets the application's own decoder.
func (h Handler[In, Out]) WithDecoder(d Decoder[In]) Handler[In, Out] {
	h.decode = d
	return h.described()
}

// WithResponder sets the application's own responder.
func (h Handler[In, Out]) WithResponder(r Responder[Out]) Handler[In, Out] {
	h.respond = r
	return h.described()
}

// WithStatus sets the status of a success, such as 201, where there is no responder.
func (h Handler[In, Out]) WithStatus(status int) Handler[In, Out] {
	h.status = status
	return h.described()
}

// ServeHTTP runs the action. The body is read before the action's timeout starts,
// so give the server a ReadTimeout.
func (h Handler[In, Out]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r, end := copyRequest(web.Reclaim(h.path.SetOn(r)))
	defer end()
	again := &rereader{request: r}
	defer again.answered()
	exchange := &web.Exchange{AnswersFromStored: h.respond == nil}
	res, err := h.action.Serve(exchange.In(r.Context()), h.envelope(r, again))
	err = withSameUser(r, h.action, err)
	if origin := exchange.Reader(r, errors.Is(err, writegate.CodeOriginNotAllowed)); origin != "" {
		w = &sharing{ResponseWriter: w, origin: origin}
		if !exchange.TenantPassed() {
			h.respond = nil // It might add what it knows of the tenant that the request names.
		}
	}
	setMeta(w.Header(), res.Meta, err, h.authenticate != nil)
	switch {
	case h.respond != nil:
		body := again.recorded()
		if !exchange.OriginPassed() {
			body = nil // Another site must not get its values into a form of ours.
		}
		own, done := again.rewound(r.Context(), body)
		defer done()
		h.respond(w, own, res, err)
	case err != nil:
		Problem(w, err)
	case res.Meta.StoredResult != nil && h.status != http.StatusNoContent:
		write(w, h.status, "application/json", res.Meta.StoredResult)
	default:
		JSON(w, h.status, res.Value)
	}
}

func (h Handler[In, Out]) envelope(r *http.Request, again *rereader) writegate.Envelope[In] {
	e := writegate.Envelope[In]{
		Method: r.Method, Header: web.HeaderWithHost(r), Peer: web.ParseAddress(r.RemoteAddr),
		PathValue: r.PathValue, Query: r.URL.RawQuery, Body: r.Body,
	}
	if h.respond != nil && r.Body != nil && r.Body != http.NoBody {
		e.Body = again
	}
	if h.authenticate != nil {
		e.Authenticate = func(ctx context.Context, body []byte) (writegate.Identity, error) {
			own, done := again.rewound(ctx, body)
			defer web.AfterWork(ctx, done)
			return h.authenticate(own)
		}
	}
	if h.decode != nil {
		e.Decode = func(ctx context.Context, body []byte, in *In) error {
			own, done := again.rewound(ctx, body)
			defer web.AfterWork(ctx, done)
			return h.decode(own, body, in)
		}
	}
	return e
}

// Escaping says whether a router leaves its path values percent-encoded. A value
// does not show it: "a%20b" may be what "a%2520b" was decoded to.
type Escaping int

const (
	// Unescaped values are decoded already, as Gin's are.
	Unescaped = Escaping(web.Unescaped)
	// EscapedIfRawPath values are encoded when the URL has a RawPath, as chi's and Echo's are.
	EscapedIfRawPath = Escaping(web.EscapedIfRawPath)
	// Escaped values are always encoded, as Fiber's are.
	Escaped = Escaping(web.Escaped)
)

// WithPathValues is for routers other than http.ServeMux. It takes the values that
// the input's path tags name from lookup, or from Request.PathValue if lookup is
// nil, and decodes them once. An authenticator, decoder or responder finds them
// in Request.PathValue.
//
//	router.POST("/notes/:id", func(c *gin.Context) {
//		h.WithPathValues(c.Param, httpgate.Unescaped).ServeHTTP(c.Writer, c.Request)
//	})
func (h Handler[In, Out]) WithPathValues(lookup func(name string) string, e Escaping) Handler[In, Out] {
	h.path = h.path.From(lookup, web.Escaping(e))
	return h
}

// copyRequest returns a request that stays safe to read after end. Only net/http's
// server promises that of its own. Fiber's adaptor points a request's strings and
// context at memory that the next request overwrites, where work that outlived
// its deadline would find another caller's credentials.
func copyRequest(r *http.Request) (own *http.Request, end func()) {
	original := r.Context()
	if original.Value(http.ServerContextKey) != nil {
		return r, func() {}
	}
	ctx := &copiedContext{done: original.Done(), original: original}
	ctx.deadline, ctx.hasDeadline = original.Deadline()
	r = r.Clone(ctx)
	u := r.URL
	for _, s := range []*string{
		&r.Method, &r.Proto, &r.Host, &r.RequestURI, &r.RemoteAddr,
		&u.Scheme, &u.Opaque, &u.Host, &u.Path, &u.RawPath, &u.RawQuery,
	} {
		*s = strings.Clone(*s)
	}
	cloneEach(r.TransferEncoding)
	header := make(http.Header, len(r.Header))
	for name, values := range r.Header {
		header[strings.Clone(name)] = cloneEach(values)
	}
	r.Header = header
	return r, ctx.end
}

func cloneEach(texts []string) []string {
	for i, text := range texts {
		texts[i] = strings.Clone(text)
	}
	return texts
}

// copiedContext is a request's context until end, and has no values afterwards.
type copiedContext struct {
	done        <-chan struct{}
	deadline    time.Time
	hasDeadline bool

	mu       sync.RWMutex
	original context.Context
}

func (c *copiedContext) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.original = context.Background()
}

func (c *copiedContext) Done() <-chan struct{}       { return c.done }
func (c *copiedContext) Deadline() (time.Time, bool) { return c.deadline, c.hasDeadline }

func (c *copiedContext) Err() error {
	select {
	case <-c.done:
	default:
		return nil
	}
	if c.hasDeadline && !time.Now().Before(c.deadline) {
		return context.DeadlineExceeded
	}
	return context.Canceled
}

func (c *copiedContext) Value(key any) any {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.original.Value(key)
}
