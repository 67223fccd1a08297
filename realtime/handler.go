package realtime

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/stream"
	"github.com/writegate/writegate/internal/web"
)

// The codes that only streams have.
const (
	codeTooManyStreams  writegate.Code = "too_many_streams"
	codeTooManyChannels writegate.Code = "too_many_channels"
	codeShuttingDown    writegate.Code = "shutting_down"
)

// Handler is a stream as an http.Handler.
//
// It reads two query parameters itself: cursor, which Last-Event-ID overrides, and
// channel, which may be repeated. The others are the stream's input, apart from those
// that EventSource polyfills add.
type Handler[In any] struct {
	hub          *Hub
	open         access.OpenStream[writegate.Envelope[In], writegate.Meta]
	authenticate httpgate.Authenticator
	path         web.PathValues
	// inputQuery names the input's own query parameters.
	inputQuery []string
}

// Handle returns the handler of a stream.
func Handle[In any](hub *Hub, s *writegate.Stream[In]) Handler[In] {
	return Handler[In]{hub: hub, open: access.Of(s), path: web.PathValuesFor[In](), inputQuery: web.Tags(reflect.TypeFor[In](), "query")}
}

// WithAuthenticator returns a copy with the application's own authenticator. That
// is asked again at each recheck, so a stream ends with its credentials.
func (h Handler[In]) WithAuthenticator(a httpgate.Authenticator) Handler[In] {
	h.authenticate = a
	return h
}

// WithPathValues returns a copy for a router other than http.ServeMux, as
// [httpgate.Handler.WithPathValues] does.
func (h Handler[In]) WithPathValues(lookup func(name string) string, e httpgate.Escaping) Handler[In] {
	h.path = h.path.From(lookup, web.Escaping(e))
	return h
}

// ServeHTTP returns when the stream has ended.
func (h Handler[In]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	socket := strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
	viewer, leave, err := h.admit(w, web.Reclaim(h.path.SetOn(r)), socket)
	defer leave()
	switch {
	case err != nil && !transient(explain(err)):
		web.SetChallenge(w.Header(), explain(err).Status, h.authenticate != nil)
		httpgate.Problem(w, explain(err))
	case socket:
		h.hub.serveSocket(w, r, viewer, err)
	default:
		h.hub.serveSSE(w, r, viewer, err)
	}
}

func (h Handler[In]) admit(w http.ResponseWriter, r *http.Request, socket bool) (viewer *stream.Viewer, leave func(), err error) {
	w.Header().Set("Cache-Control", "no-store")
	leave = func() { h.hub.count(-1) }
	full := &writegate.Error{Code: codeTooManyStreams, Status: http.StatusTooManyRequests, Retryable: true, RetryAfter: 5 * time.Second}
	if !h.hub.count(1) {
		return nil, leave, full
	}
	e, req, err := h.read(r)
	if err != nil {
		return nil, leave, err
	}
	req.NeedOrigin = socket
	exchange := &web.Exchange{}
	viewer, meta, err := h.open(exchange.In(r.Context()), e, req)
	if origin := exchange.Reader(r, errors.Is(err, writegate.CodeOriginNotAllowed)); origin != "" {
		web.Share(w.Header(), origin)
	}
	w.Header().Set("X-Request-Id", meta.RequestID)
	w.Header().Set("Content-Language", meta.Locale)
	if meta.Cookie != nil {
		http.SetCookie(w, meta.Cookie)
	}
	if err != nil {
		return nil, leave, err
	}
	if !h.hub.countFor(viewer.Caller, 1) {
		err = full
	}
	return viewer, func() {
		viewer.Close()
		h.hub.countFor(viewer.Caller, -1)
		h.hub.count(-1)
	}, err
}

func (h Handler[In]) read(r *http.Request) (e writegate.Envelope[In], req stream.Request, err error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	switch {
	case r.Method != http.MethodGet:
		return e, req, (&writegate.Error{Code: writegate.CodeMethodNotAllowed, Status: http.StatusMethodNotAllowed}).With("allow", http.MethodGet)
	case err != nil:
		return e, req, &writegate.Error{Code: writegate.CodeInputInvalid, Status: http.StatusBadRequest, Message: "The query string is malformed."}
	case len(query["channel"]) > h.hub.config.MaxChannels:
		return e, req, h.hub.tooManyChannels()
	}
	// A browser that reconnects keeps its first URL, whose cursor is old by then.
	req = stream.Request{Channels: query["channel"], Cursor: cmp.Or(r.Header.Get("Last-Event-ID"), h.takePolyfill(query), query.Get("cursor"))}
	query.Del("channel")
	query.Del("cursor")
	e = writegate.Envelope[In]{Method: r.Method, Header: web.HeaderWithHost(r), Peer: web.ParseAddress(r.RemoteAddr), PathValue: r.PathValue, Query: query.Encode()}
	if h.authenticate != nil {
		e.Authenticate = func(ctx context.Context, _ []byte) (writegate.Identity, error) {
			return h.authenticate(r.WithContext(ctx))
		}
	}
	return e, req, nil
}

// polyfillParameters are what the npm packages event-source-polyfill and
// eventsource-polyfill add to a URL. True marks those that stand in for Last-Event-ID.
var polyfillParameters = map[string]bool{
	"lastEventId": true, "padding": false,
	"evs_last_event_id": true, "evs_buffer_size_limit": false, "evs_preamble": false,
}

// takePolyfill removes a polyfill's parameters, and returns its cursor. That comes
// after any that the first URL had.
func (h Handler[In]) takePolyfill(query url.Values) (cursor string) {
	for name, values := range query {
		if isCursor, ok := polyfillParameters[name]; ok && !slices.Contains(h.inputQuery, name) {
			if query.Del(name); isCursor {
				cursor = values[len(values)-1]
			}
		}
	}
	return cursor
}

func (h *Hub) tooManyChannels() error {
	e := &writegate.Error{Code: codeTooManyChannels, Status: http.StatusBadRequest, Message: "The stream has too many channels."}
	return e.With("limit", h.config.MaxChannels)
}

// explain gives a code to whatever ends a stream.
func explain(err error) *writegate.Error {
	if e, ok := errors.AsType[*writegate.Error](err); ok {
		return e
	}
	switch {
	case errors.Is(err, stream.ErrRevoked):
		return &writegate.Error{Code: writegate.CodeSessionRevoked, Status: http.StatusUnauthorized}
	case errors.Is(err, stream.ErrExpired):
		return &writegate.Error{Code: writegate.CodeSessionExpired, Status: http.StatusUnauthorized}
	case errors.Is(err, stream.ErrStopped):
		return &writegate.Error{Code: codeShuttingDown, Status: http.StatusServiceUnavailable, Retryable: true}
	}
	return &writegate.Error{Code: writegate.CodeStoreUnavailable, Status: http.StatusServiceUnavailable, Retryable: true}
}

// transient reports whether the client should come back.
func transient(e *writegate.Error) bool {
	return e.Retryable || e.Status == http.StatusTooManyRequests || e.Status >= http.StatusInternalServerError
}

// transport is what SSE and WebSocket do differently.
type transport interface {
	send(updates []stream.Update) error
	heartbeat() error
}

// pump serves a viewer until something ends the stream. Commands run here too,
// because a viewer belongs to one goroutine.
func (h *Hub) pump(ctx context.Context, v *stream.Viewer, t transport, commands <-chan func() error) (err error) {
	beat := time.NewTicker(h.config.Heartbeat)
	defer beat.Stop()
	for err == nil {
		select {
		case <-v.Ready():
			var updates []stream.Update
			if updates, err = v.Take(ctx); len(updates) > 0 {
				err = t.send(updates)
			}
		case command := <-commands:
			err = command()
		case <-beat.C:
			err = t.heartbeat()
		case <-h.closed:
			err = stream.ErrStopped
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}
