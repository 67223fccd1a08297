package stream

import "context"

// Request is what a transport adds to a request's envelope.
type Request struct {
	// Channels are those that the client named.
	Channels []string
	Cursor   string
	// NeedOrigin refuses a browser's credentials without an Origin header.
	NeedOrigin bool
}

// Opener checks a request's envelope E, and answers with metadata M.
type Opener[E, M any] func(ctx context.Context, envelope E, r Request) (*Viewer, M, error)

// Seal gives transports their way into the public type that embeds it.
type Seal[E, M any] struct{ open Opener[E, M] }

// NewSeal hides an opener.
func NewSeal[E, M any](open Opener[E, M]) Seal[E, M] { return Seal[E, M]{open} }

func (s Seal[E, M]) opener() Opener[E, M] { return s.open } //nolint:unused // Unseal calls it.

// Unseal reveals the opener.
func Unseal[E, M any](s interface{ opener() Opener[E, M] }) Opener[E, M] { return s.opener() }
