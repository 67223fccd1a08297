package httpgate

import (
	"context"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

// Escaping says whether a router leaves its path values percent-encoded. A value
// does not show it: "a%20b" may be what "a%2520b" was decoded to.
type Escaping int

const (
	// Unescaped values are decoded already, as Gin's are.
	Unescaped Escaping = iota
	// EscapedIfRawPath values are encoded when the URL has a RawPath, as chi's and Echo's are.
	EscapedIfRawPath
	// Escaped values are always encoded, as Fiber's are.
	Escaped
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
	h.path.lookup, h.path.escaping = lookup, e
	return h
}

type pathValues struct {
	names    []string
	lookup   func(string) string
	escaping Escaping
}

// pathNames lists the path tags of a struct and of those that it embeds.
func pathNames(t reflect.Type, within ...reflect.Type) (names []string) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || slices.Contains(within, t) {
		return nil
	}
	for f := range t.Fields() {
		if name := f.Tag.Get("path"); name != "" {
			names = append(names, name)
		}
		if f.Anonymous {
			names = append(names, pathNames(f.Type, append(within, t)...)...)
		}
	}
	return names
}

// setOn asks for every value now. Routers pool what is behind lookup, and the work
// can outlive the request.
func (p pathValues) setOn(r *http.Request) *http.Request {
	if p.lookup == nil {
		if p.escaping == Unescaped {
			return r
		}
		p.lookup = r.PathValue
	}
	// A name can occur twice, and must not be decoded twice: lookup keeps reading the original.
	r = r.Clone(r.Context())
	for _, name := range p.names {
		value := strings.Clone(p.lookup(name))
		if p.escaping == Escaped || p.escaping == EscapedIfRawPath && r.URL.RawPath != "" {
			// The URL has been parsed, so only the wrong Escaping can fail here. The
			// value is then empty, which the gate reports as the route's mistake.
			value, _ = url.PathUnescape(value)
		}
		r.SetPathValue(name, value)
	}
	return r
}

// borrow returns a request that stays safe to read after giveBack. Only net/http's
// server promises that of its own. Fiber's adaptor points a request's strings and
// context at memory that the next request overwrites, where work that outlived
// its deadline would find another caller's credentials.
func borrow(r *http.Request) (own *http.Request, giveBack func()) {
	lender := r.Context()
	if lender.Value(http.ServerContextKey) != nil {
		return r, func() {}
	}
	ctx := &loan{done: lender.Done(), lender: lender}
	ctx.deadline, ctx.hasDeadline = lender.Deadline()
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

// loan is a request's context until end, and has no values afterwards.
type loan struct {
	done        <-chan struct{}
	deadline    time.Time
	hasDeadline bool

	mu     sync.RWMutex
	lender context.Context
}

func (l *loan) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lender = context.Background()
}

func (l *loan) Done() <-chan struct{}       { return l.done }
func (l *loan) Deadline() (time.Time, bool) { return l.deadline, l.hasDeadline }

func (l *loan) Err() error {
	select {
	case <-l.done:
	default:
		return nil
	}
	if l.hasDeadline && !time.Now().Before(l.deadline) {
		return context.DeadlineExceeded
	}
	return context.Canceled
}

func (l *loan) Value(key any) any {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.lender.Value(key)
}
