package store

import (
	"context"
	"net/netip"
	"time"
)

// Identities is the part of the contract that keeps sessions, blocks and maintenance.
type Identities interface {
	// Identify finds a session, records its use, and returns the rules that
	// apply to the caller.
	Identify(ctx context.Context, l Lookup) (Identity, error)
	// CreateSession stores a session and revokes the actor's oldest beyond the cap.
	CreateSession(ctx context.Context, s NewSession) error
	// RotateSession replaces a live session's token, unless a parallel request
	// already has. It returns the salt of whichever rotation won, or nil.
	RotateSession(ctx context.Context, r Rotation) (salt []byte, err error)
	RevokeSession(ctx context.Context, id string) error
	RevokeSessions(ctx context.Context, actor Actor) error
	// ListSessions returns an actor's live sessions, newest first.
	ListSessions(ctx context.Context, actor Actor) ([]LiveSession, error)
	// EndedSessions picks the sessions that are not live, and tells which were revoked.
	EndedSessions(ctx context.Context, ids []string) (revoked map[string]bool, err error)

	SetRule(ctx context.Context, r Rule) error
	ClearRule(ctx context.Context, kind RuleKind, subject string) error
	// FindRule returns the rule in force on a subject, or nil. It needs the owner.
	FindRule(ctx context.Context, kind RuleKind, subject string) (*Rule, error)
	// ReplaceRule puts next in the place of found, and reports false if FindRule would no
	// longer return that. One of them may be nil.
	ReplaceRule(ctx context.Context, found, next *Rule) (bool, error)
	// ListBlocks returns the blocks in force behind after, by kind and subject.
	ListBlocks(ctx context.Context, after Rule, limit int) ([]Rule, error)
}

// Actor is a caller's kind and id. A kind never contains a colon.
type Actor struct{ Kind, ID string }

// Subject is the actor as a rule names it; it is empty for an anonymous caller.
func (a Actor) Subject() string {
	if a.ID == "" {
		return ""
	}
	return a.Kind + ":" + a.ID
}

// Lookup describes a caller, by session token or by actor.
type Lookup struct {
	// TokenHashes has the token's hash under each secret; it may be empty.
	TokenHashes [][]byte
	// Idle is how far this use pushes the session's idle limit.
	Idle time.Duration
	// Grace is how long a replaced token works after its successor's first use.
	Grace   time.Duration
	Actor   Actor
	Address netip.Addr
}

// TouchSlack is how much idle time a use must win back before it is written.
// It spares a busy session a write on each request.
func (l Lookup) TouchSlack() time.Duration { return min(l.Idle/20, time.Minute) }

// Identity answers a Lookup.
type Identity struct {
	// Session is nil if the token is unknown.
	Session *Session
	// Rules are those in force for maintenance, the actor and the address.
	Rules []Rule
}

// Session is a stored session, as seen through one token.
type Session struct {
	ID      string
	Actor   Actor
	Locale  string
	Revoked bool
	Expired bool
	// Remaining is what is left of the absolute life.
	Remaining time.Duration
	// TokenHash and TokenAge describe the current token.
	TokenHash []byte
	TokenAge  time.Duration
	// Replaced is true if the token presented is the one before the current.
	Replaced bool
	// InGrace is true while the token before the current one still works.
	InGrace bool
	// Salt derives the current token from the one before.
	Salt []byte
}

// LiveSession is a session that still works.
type LiveSession struct {
	ID, Locale string
	// Issued is when it got its current token.
	Issued, IdleUntil, Expires time.Time
}

// NewSession is a session to store.
type NewSession struct {
	ID         string
	Actor      Actor
	Locale     string
	TokenHash  []byte
	Life, Idle time.Duration
	Cap        int
}

// Rotation replaces the token hash From with To.
type Rotation struct {
	ID             string
	From, To, Salt []byte
}

// SessionAfterlife is how long a dead session is kept, so that its browser
// hears why it stopped working.
const SessionAfterlife = 24 * time.Hour

// RuleKind says what a rule applies to.
type RuleKind string

// The kinds of rule.
const (
	Maintenance  RuleKind = "maintenance"
	ActorBlock   RuleKind = "actor"
	TenantBlock  RuleKind = "tenant"
	NetworkBlock RuleKind = "network"
)

// Rule is maintenance mode or a block.
type Rule struct {
	Kind RuleKind `json:"kind"`
	// Subject is empty, an actor's subject, a tenant, or a masked address range.
	Subject string `json:"subject"`
	Reason  string `json:"reason"`
	// Until is zero for a rule without an end.
	Until       time.Time `json:"until"`
	AllowOwners bool      `json:"allow_owners"`
}

// SameRule reports whether two rules on one subject have the same terms, or both are nil.
func SameRule(a, b *Rule) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Reason == b.Reason && a.Until.Equal(b.Until) && a.AllowOwners == b.AllowOwners
}

// System is the actor of what the application does outside actions.
func System() Actor { return Actor{Kind: "system", ID: "writegate"} }
