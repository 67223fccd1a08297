// Package apikeys is a recipe to copy: API keys that a tenant's users create and revoke.
// Only a key's hash is stored.
package apikeys

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
)

// Table works on both stores. On PostgreSQL, follow it with
// SELECT writegate.protect('api_keys', 'tenant').
const Table = `CREATE TABLE api_keys (tenant text NOT NULL, id text NOT NULL, hash text NOT NULL,
	PRIMARY KEY (tenant, id), UNIQUE (tenant, hash))`

const actorKind = "api_key"

// Authenticator admits "Authorization: Bearer KEY".
func Authenticator(gate *writegate.Gate) httpgate.Authenticator {
	return func(r *http.Request) (none writegate.Identity, _ error) {
		scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") {
			return none, nil // The session cookie is tried.
		}
		key = strings.TrimSpace(key)
		encoded, _, _ := strings.Cut(key, ".")
		tenant, err := base64.RawURLEncoding.DecodeString(encoded)
		if err != nil || len(tenant) == 0 {
			return none, writegate.CodeAuthenticationRequired
		}
		var id string
		err = gate.Read(r.Context(), string(tenant), func(ctx context.Context, db writegate.DB) error {
			return db.Tx().QueryRowContext(ctx, `SELECT id FROM api_keys WHERE tenant = current_tenant() AND hash = $1`, hash(key)).Scan(&id)
		})
		switch {
		case errors.Is(err, sql.ErrNoRows), errors.Is(err, writegate.CodeInputInvalid):
			return none, writegate.CodeAuthenticationRequired
		case err != nil: // On a 401 a client would throw a good key away.
			return none, fmt.Errorf("%w: %w", writegate.CodeStoreUnavailable, err)
		}
		return writegate.Identity{Actor: writegate.Actor{Kind: actorKind, ID: id}, Tenant: string(tenant)}, nil
	}
}

// hash needs no salt and no slowness, since a key has 128 random bits.
func hash(key string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(key))) }

type tenantPath struct {
	Name string `json:"-" path:"tenant"`
}

type keyPath struct {
	Tenant string `json:"-" path:"tenant"`
	ID     string `json:"-" path:"id"`
}

// Key is shown once. A replay has neither field.
type Key struct {
	ID  string `json:"id"`
	Key string `json:"key"`
}

// Mount adds the routes that manage keys, for sessions only, so that a leaked key cannot
// make more. isAdmin must check that the caller may manage the keys of call.Tenant().
func Mount(mux *http.ServeMux, gate *writegate.Gate, isAdmin func(context.Context, *writegate.Call) error) error {
	create, createErr := writegate.Define(gate, writegate.Spec[tenantPath, Key]{
		Name:        "api_key.create",
		Tenant:      func(_ context.Context, _ *writegate.Call, t tenantPath) (string, error) { return t.Name, nil },
		Authorize:   func(ctx context.Context, call *writegate.Call, _ tenantPath) error { return isAdmin(ctx, call) },
		Idempotency: &writegate.Idempotency[tenantPath]{OmitResult: true}, // Or the key would be stored as it is.
		Execute: func(ctx context.Context, call *writegate.Call, t tenantPath) (Key, error) {
			// The key names its tenant, so that the look-up can run under the policy.
			k := Key{ID: rand.Text(), Key: base64.RawURLEncoding.EncodeToString([]byte(t.Name)) + "." + rand.Text()}
			_, err := call.Tx().ExecContext(ctx, `INSERT INTO api_keys VALUES (current_tenant(), $1, $2)`, k.ID, hash(k.Key))
			return k, errors.Join(err, call.SetResource(writegate.Resource{Type: actorKind, ID: k.ID}))
		},
	})
	revoke, revokeErr := writegate.Define(gate, writegate.Spec[keyPath, struct{}]{
		Name:      "api_key.revoke",
		Tenant:    func(_ context.Context, _ *writegate.Call, t keyPath) (string, error) { return t.Tenant, nil },
		Resource:  func(t keyPath) writegate.Resource { return writegate.Resource{Type: actorKind, ID: t.ID} },
		Authorize: func(ctx context.Context, call *writegate.Call, _ keyPath) error { return isAdmin(ctx, call) },
		Execute: func(ctx context.Context, call *writegate.Call, t keyPath) (none struct{}, err error) {
			err = call.Tx().QueryRowContext(ctx, `DELETE FROM api_keys WHERE tenant = current_tenant() AND id = $1 RETURNING id`, t.ID).Scan(&t.ID)
			if errors.Is(err, sql.ErrNoRows) {
				return none, writegate.CodeNotFound
			}
			return none, err
		},
	})
	if err := errors.Join(createErr, revokeErr); err != nil {
		return err
	}
	mux.Handle("POST /tenants/{tenant}/keys", httpgate.Handle(create).WithStatus(http.StatusCreated))
	mux.Handle("DELETE /tenants/{tenant}/keys/{id}", httpgate.Handle(revoke).WithStatus(http.StatusNoContent))
	return nil
}
