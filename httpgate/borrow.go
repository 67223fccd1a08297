package httpgate

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"time"
)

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
