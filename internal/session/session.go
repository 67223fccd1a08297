// Package session issues, recognises and rotates session tokens.
//
// A token's successor is derived from the token and a stored salt. So every
// request that still carries the old token can be given the same successor, on
// any node, although the store holds only hashes.
package session

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"net/netip"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/keyring"
)

// Policy says how long sessions and their tokens last.
type Policy struct {
	Life, Idle, RotateEvery, Grace time.Duration
	Cap                            int
}

// Keeper handles the sessions of one gate.
type Keeper struct {
	store        driver.Store
	policy       Policy
	tokens, csrf keyring.Key
}

// NewKeeper needs at least one secret.
func NewKeeper(store driver.Store, secrets []string, p Policy) *Keeper {
	return &Keeper{store, p, keyring.New(secrets, "session token"), keyring.New(secrets, "csrf token")}
}

// Create stores a session, and returns its id, its token and its life.
func (k *Keeper) Create(ctx context.Context, actor driver.Actor, locale string) (id, token string, life time.Duration, err error) {
	id, token = uuid.NewString(), encode(random())
	return id, token, k.policy.Life, k.store.CreateSession(ctx, driver.NewSession{
		ID: id, Actor: actor, Locale: locale, TokenHash: k.tokens.Sum([]byte(token)),
		Life: k.policy.Life, Idle: k.policy.Idle, Cap: k.policy.Cap,
	})
}

// Lookup describes the bearer of a token to the store.
func (k *Keeper) Lookup(token string, address netip.Addr) driver.Lookup {
	return driver.Lookup{TokenHashes: k.tokens.Sums([]byte(token)), Idle: k.policy.Idle, Grace: k.policy.Grace, Address: address}
}

// Successor returns the token that a live session's browser should use from now
// on, or "" if it should keep the one that it has.
func (k *Keeper) Successor(ctx context.Context, s *driver.Session, token string) (string, error) {
	if s.Replaced {
		return derive(token, s.Salt), nil
	}
	// A second rotation would cut short the grace of the token before this one.
	if s.InGrace || k.UntilRotation(s, token) > 0 {
		return "", nil
	}
	salt := random()
	salt, err := k.store.RotateSession(ctx, driver.Rotation{
		ID: s.ID, From: s.TokenHash, To: k.tokens.Sum([]byte(derive(token, salt))), Salt: salt,
	})
	if err != nil || salt == nil {
		return "", err
	}
	return derive(token, salt), nil
}

// UntilRotation returns how long a token needs no successor. One that is stored
// under an old secret needs it now.
func (k *Keeper) UntilRotation(s *driver.Session, token string) time.Duration {
	if !bytes.Equal(s.TokenHash, k.tokens.Sum([]byte(token))) {
		return 0
	}
	return k.policy.RotateEvery - s.TokenAge
}

// CSRFToken is bound to the session's id, so it survives rotation.
func (k *Keeper) CSRFToken(id string) string { return encode(k.csrf.Sum([]byte(id))) }

// CheckCSRF reports whether the token belongs to the session.
func (k *Keeper) CheckCSRF(id, token string) bool {
	sum, err := base64.RawURLEncoding.DecodeString(token)
	// The decoder accepts other spellings, such as one with a line break.
	return err == nil && encode(sum) == token && k.csrf.Verify([]byte(id), sum)
}

func derive(token string, salt []byte) string { return encode(keyring.MAC([]byte(token), salt)) }

func encode(b []byte) string { return base64.RawURLEncoding.EncodeToString(b) }

func random() []byte {
	b := make([]byte, 32)
	rand.Read(b)
	return b
}
