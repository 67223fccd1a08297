package writegate

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"time"
)

// Meta accompanies every outcome.
type Meta struct {
	RequestID string
	// Locale is the language of the messages.
	Locale string
	// Replayed says that the result, or the refusal of a CommitAnd, is the stored one of an earlier call.
	Replayed bool
	// StoredResult, if set, is the result as it is stored under the idempotency key.
	// Answer with it rather than with Result.Value, which on a replay has only what its
	// type reads back from this JSON.
	StoredResult json.RawMessage `json:"-"`
	// Issues are what went wrong after the commit. They do not change the outcome.
	Issues []Issue
	// RateLimit is nil unless the call asked its bucket.
	RateLimit *Quota
	// Cookie, if set, must go to the browser. A negative MaxAge clears the session cookie.
	Cookie *http.Cookie `json:"-"`
	// CSRFToken is the token of the caller's session.
	CSRFToken string `json:"-"`
}

// Issue is a failure after the commit.
type Issue struct {
	// Step is "audit", "cache", "publish", "after_commit", "observer", or "follow_up"
	// if one of those was still running at the deadline.
	Step string
	Err  error
}

// Quota is the state of a rate limit's bucket.
type Quota struct {
	Limit     int
	Window    time.Duration
	Remaining int
	// Reset is the time until the window closes.
	Reset time.Duration
}

// LogValue leaves out the tokens.
func (m Meta) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("request_id", m.RequestID), slog.String("locale", m.Locale)}
	if m.Replayed {
		attrs = append(attrs, slog.Bool("replayed", true))
	}
	if len(m.Issues) > 0 {
		attrs = append(attrs, slog.Int("issues", len(m.Issues)))
	}
	if m.RateLimit != nil {
		attrs = append(attrs, slog.Int("quota_remaining", m.RateLimit.Remaining))
	}
	if m.Cookie != nil {
		attrs = append(attrs, slog.String("cookie", map[bool]string{false: "renew", true: "clear"}[m.Cookie.MaxAge < 0]))
	}
	return slog.GroupValue(attrs...)
}

// Observer hears of every outcome. It runs before the caller is answered, so it
// must not block.
type Observer interface {
	Observe(ctx context.Context, r Report)
}

// Report describes an outcome, as far as the call got.
type Report struct {
	Action   string
	Actor    Actor
	Tenant   string
	Resource Resource
	// Stage is where the call ended: "browser", "identify", "permit", "admit",
	// "exclude" or "transact".
	Stage string
	// Err is nil for a success.
	Err *Error
	// Meta has neither the cookie's value nor the CSRF token.
	Meta     Meta
	Attempts int
	Duration time.Duration
	// Late marks a call's second report: how work that outlived its deadline settled.
	Late bool
}
