package web

import (
	"context"
	"strconv"
	"time"
)

// Message is a request that another service has signed. Its id is the idempotency key. Its
// format is the sender's, so it may have members that the input lacks.
type Message struct {
	// ID is empty for any other request.
	ID string
}

type messageKey struct{}

// In returns a context through which NoteMessage fills in m.
func (m *Message) In(ctx context.Context) context.Context {
	return context.WithValue(ctx, messageKey{}, m)
}

// NoteMessage takes the context that an Envelope's Authenticate was given.
func NoteMessage(ctx context.Context, id string) {
	if m, ok := ctx.Value(messageKey{}).(*Message); ok {
		m.ID = id
	}
}

// IsRecent reports whether a signature's timestamp, in Unix seconds, is within five minutes
// of now. A captured message is thus useless long before its key is forgotten.
func IsRecent(timestamp string) bool {
	const tolerance = 5 * 60
	at, err := strconv.ParseInt(timestamp, 10, 64)
	now := time.Now().Unix()
	return err == nil && at >= now-tolerance && at <= now+tolerance
}
