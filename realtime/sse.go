package realtime

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/writegate/writegate/internal/stream"
)

// sse writes server-sent events. Names are one line and data is compact JSON, so
// no field can hold a line break.
type sse struct {
	w       http.ResponseWriter
	timeout time.Duration
}

// serveSSE answers 200 even with a transient refusal: after any other status an
// EventSource never reconnects.
func (h *Hub) serveSSE(w http.ResponseWriter, r *http.Request, v *stream.Viewer, err error) {
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("X-Accel-Buffering", "no")
	s := sse{w, h.config.WriteTimeout}
	if err == nil {
		// The comment tells a client how long a silence is too long.
		err = s.write(retryField(fmt.Appendf(nil, ": heartbeat %d\n", h.config.Heartbeat.Milliseconds()), 0))
	}
	if errors.Is(err, http.ErrNotSupported) {
		slog.ErrorContext(r.Context(), "realtime: the ResponseWriter cannot flush; give the middleware's wrapper an Unwrap method")
	}
	if err == nil {
		err = h.pump(r.Context(), v, s, nil)
	}
	// After a lasting refusal the browser comes back once, and then gets its status.
	e := explain(err)
	_ = s.write(retryField(fmt.Appendf(nil, ": closed %q\n", e.Code), e.RetryAfter)) // The client may have gone.
}

// retryField spreads out the clients that one restart has cut off.
func retryField(text []byte, wait time.Duration) []byte {
	wait = min(max(wait, 500*time.Millisecond), 30*time.Second)
	return fmt.Appendf(text, "retry: %d\n\n", (wait + rand.N(wait)).Milliseconds())
}

func (s sse) send(updates []stream.Update) error {
	var text []byte
	for _, u := range updates {
		switch u.Kind {
		case stream.Subscribed:
			// Without data this fires nothing, but the browser resumes from its id.
			text = fmt.Appendf(text, "id: %s\n\n", u.Cursor)
			continue
		case stream.Live:
			// Without an id, the browser keeps its cursor.
			text = fmt.Appendf(text, "event: %s\ndata: %s\n\n", u.Name, u.Data)
			continue
		case stream.Reset:
			data, _ := json.Marshal(map[string]string{"channel": u.Channel}) // Strings always encode.
			u.Name, u.Data = string(stream.Reset), string(data)
		}
		text = fmt.Appendf(text, "id: %s\nevent: %s\ndata: %s\n\n", u.Cursor, u.Name, u.Data)
	}
	return s.write(text)
}

func (s sse) heartbeat() error { return s.write([]byte(":\n\n")) }

// write replaces the server's WriteTimeout, which would end every stream. It clears
// its own deadline, because on HTTP/2 that would end an idle one.
func (s sse) write(text []byte) error {
	control := http.NewResponseController(s.w)
	_ = control.SetWriteDeadline(time.Now().Add(s.timeout)) // Some adapters have no deadlines.
	if _, err := s.w.Write(text); err != nil {
		return err
	}
	if err := control.Flush(); err != nil {
		return err
	}
	_ = control.SetWriteDeadline(time.Time{})
	return nil
}
