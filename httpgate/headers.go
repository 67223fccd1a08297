package httpgate

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/writegate/writegate"
)

const (
	requestIDHeader = "X-Request-Id"
	issuesHeader    = "X-Post-Commit-Issues"
)

func setMeta(h http.Header, m writegate.Meta, err error) {
	h.Set(requestIDHeader, m.RequestID)
	h.Set("Content-Language", m.Locale)
	// An answer is one caller's, and may carry a token.
	h.Set("Cache-Control", "no-store")
	if m.Replayed {
		h.Set("Idempotent-Replayed", "true")
	}
	if m.Cookie != nil {
		h.Add("Set-Cookie", m.Cookie.String())
	}
	if m.CSRFToken != "" {
		h.Set("X-CSRF-Token", m.CSRFToken)
	}
	if q := m.RateLimit; q != nil {
		h.Set("RateLimit-Policy", fmt.Sprintf(`"default";q=%d;w=%d`, q.Limit, seconds(q.Window)))
		// Draft 12 says a and w, earlier drafts r and t. Readers skip what they do not know.
		h.Set("RateLimit", fmt.Sprintf(`"default";a=%[1]d;w=%[2]d;r=%[1]d;t=%[2]d`, q.Remaining, seconds(q.Reset)))
	}
	if len(m.Issues) > 0 {
		h.Set(issuesHeader, steps(m.Issues))
	}
	if e, ok := errors.AsType[*writegate.Error](err); ok {
		setErrorHeaders(h, e)
	}
}

func setErrorHeaders(h http.Header, e *writegate.Error) {
	if e.RetryAfter > 0 {
		h.Set("Retry-After", strconv.FormatInt(seconds(e.RetryAfter), 10))
	}
	if allow, ok := e.Details["allow"].(string); ok && e.Code == writegate.CodeMethodNotAllowed {
		h.Set("Allow", allow)
	}
}

// steps names where the issues arose. Their text is not for clients.
func steps(issues []writegate.Issue) string {
	var names []string
	for _, issue := range issues {
		if !slices.Contains(names, issue.Step) {
			names = append(names, issue.Step)
		}
	}
	return strings.Join(names, ", ")
}

// seconds rounds up, so that a client that waits this long is not early.
func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
