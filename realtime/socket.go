package realtime

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/coder/websocket"
	"golang.org/x/time/rate"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/stream"
)

// command is a message from the client.
type command struct {
	Type    string `json:"type"`
	Channel string `json:"channel"`
	Cursor  string `json:"cursor"`
}

// frame is a message to the client.
type frame struct {
	Type      string          `json:"type"`
	Channel   string          `json:"channel"`
	Cursor    string          `json:"cursor,omitempty"`
	ID        string          `json:"id,omitempty"`
	Name      string          `json:"name,omitempty"`
	Data      json.RawMessage `json:"data,omitempty"`
	Code      writegate.Code  `json:"code,omitempty"`
	Retryable bool            `json:"retryable,omitempty"`
}

func (f frame) encode() ([]byte, error) {
	if f.Type == string(stream.Live) {
		return f.Data, nil // Its publisher has encoded the whole message.
	}
	return json.Marshal(f)
}

type socket struct {
	hub    *Hub
	conn   *websocket.Conn
	viewer *stream.Viewer
	quota  *rate.Limiter
	// life ends with the reason to close.
	life context.Context
	end  context.CancelCauseFunc
	work sync.WaitGroup
}

// serveSocket accepts the handshake even with a transient refusal, because a
// browser shows its page a close code, but never a status.
func (h *Hub) serveSocket(w http.ResponseWriter, r *http.Request, v *stream.Viewer, refusal error) {
	s := &socket{hub: h, viewer: v, quota: rate.NewLimiter(rate.Limit(h.config.MessagesPerSecond), 2*h.config.MaxChannels)}
	s.life, s.end = context.WithCancelCause(r.Context())
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{
		InsecureSkipVerify: true, // The gate has checked Origin against its own list.
		OnPingReceived:     func(context.Context, []byte) bool { return s.withinQuota() },
	})
	if err != nil {
		s.end(err)
		return // Accept has answered.
	}
	s.conn = conn
	conn.SetReadLimit(h.config.MaxMessage)
	if refusal == nil {
		commands := make(chan func() error)
		s.work.Go(func() { s.end(s.listen(commands)) })
		refusal = h.pump(s.life, v, s, commands)
	}
	s.end(refusal)
	_ = conn.Close(closeCode(context.Cause(s.life))) // The client may have gone.
	s.work.Wait()
}

func closeCode(err error) (websocket.StatusCode, string) {
	if c, ok := errors.AsType[websocket.CloseError](err); ok {
		return c.Code, c.Reason
	}
	e := explain(err)
	reason := input.Clip(string(e.Code), 100)
	switch {
	case e.Code == codeShuttingDown:
		return websocket.StatusGoingAway, reason
	case transient(e):
		return websocket.StatusTryAgainLater, reason
	}
	return websocket.StatusCode(4000 + e.Status), reason
}

func (s *socket) withinQuota() bool {
	ok := s.quota.Allow()
	if !ok {
		s.end(websocket.CloseError{Code: websocket.StatusPolicyViolation, Reason: string(writegate.CodeRateLimited)})
	}
	return ok
}

// listen reads without a deadline: one that ended would drop the connection before
// the close code is sent. The library itself closes with 1009 on a message too big.
func (s *socket) listen(commands chan<- func() error) error {
	for {
		kind, data, err := s.conn.Read(context.Background())
		var c command
		switch {
		case err != nil, !s.withinQuota():
			return err
		case kind != websocket.MessageText:
			return websocket.CloseError{Code: websocket.StatusUnsupportedData, Reason: "send text"}
		case json.Unmarshal(data, &c) != nil, c.Type != "subscribe" && c.Type != "unsubscribe":
			return websocket.CloseError{Code: websocket.StatusInvalidFramePayloadData, Reason: "send JSON of type subscribe or unsubscribe"}
		}
		select {
		case commands <- func() error { return s.runCommand(c) }:
		case <-s.life.Done():
			return nil
		}
	}
}

// runCommand answers a refused subscription with an error, and keeps the others.
func (s *socket) runCommand(c command) (err error) {
	if c.Type == "unsubscribe" {
		s.viewer.Unsubscribe(c.Channel)
		return s.write(frame{Type: "unsubscribed", Channel: c.Channel})
	}
	if have := s.viewer.Channels(); len(have) >= s.hub.config.MaxChannels && !slices.Contains(have, c.Channel) {
		err = s.hub.tooManyChannels()
	} else if err = s.viewer.Subscribe(s.life, c.Channel, c.Cursor); err == nil {
		return nil
	}
	e := explain(err)
	return s.write(frame{Type: "error", Channel: c.Channel, Code: e.Code, Retryable: transient(e)})
}

func (s *socket) send(updates []stream.Update) error {
	frames := make([]frame, len(updates))
	for i, u := range updates {
		frames[i] = frame{Type: string(u.Kind), Channel: u.Channel, Cursor: u.Cursor, ID: u.ID, Name: u.Name, Data: json.RawMessage(u.Data)}
	}
	return s.write(frames...)
}

// write drops the connection at its timeout. A client that does not read could not
// be sent a close code either.
func (s *socket) write(frames ...frame) error {
	ctx, cancel := context.WithTimeout(context.Background(), s.hub.config.WriteTimeout)
	defer cancel()
	for _, f := range frames {
		data, err := f.encode()
		if err == nil {
			err = s.conn.Write(ctx, websocket.MessageText, data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// heartbeat does not keep events waiting for the pong.
func (s *socket) heartbeat() error {
	s.work.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), s.hub.config.WriteTimeout)
		defer cancel()
		if s.conn.Ping(ctx) != nil {
			s.end(websocket.CloseError{Code: websocket.StatusTryAgainLater, Reason: "too_slow"})
		}
	})
	return nil
}
