package writegate

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/writegate/writegate/internal/decode"
	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/keyring"
	"github.com/writegate/writegate/internal/names"
	"github.com/writegate/writegate/internal/reqhash"
)

const keyHeader = "Idempotency-Key"

// reservation returns nil for a call that runs without a key.
func (r *run) reservation() (*driver.Reservation, error) {
	policy := r.spec.Idempotency
	// With no scope, strangers would share their keys.
	if policy == nil || policy.Scope == nil && r.call.actor.ID == "" {
		return nil, nil
	}
	key, err := r.idempotencyKey()
	switch {
	case err != nil:
		return nil, err
	case key == "" && policy.Required:
		return nil, fail(CodeIdempotencyKeyRequired, nil)
	case key == "":
		return nil, nil
	}
	scope := [2]string{"actor", r.call.actor.String()}
	if policy.Scope != nil {
		if custom := policy.Scope(r.call, r.in); custom != "" {
			scope = [2]string{"custom", custom}
		}
	}
	if scope[1] == "" {
		return nil, fail(CodeInputInvalid, errors.New("Idempotency.Scope returned nothing for an anonymous caller"))
	}
	hashes, err := r.requestHashes()
	return &driver.Reservation{
		Key:    keyring.Digest(r.spec.Name, scope[0], scope[1], key),
		Hashes: hashes, Life: policy.Life, Keep: policy.TTL,
	}, err
}

func (r *run) idempotencyKey() (string, error) {
	key := r.request.IdempotencyKey
	if r.web != nil {
		for i, value := range r.web.values(keyHeader, decode.KeyField) {
			value, ok := unquoteKey(value)
			if !ok {
				return "", invalidField(keyHeader, Code(decode.Malformed))
			}
			if i > 0 && value != key {
				return "", invalidField(keyHeader, Code(decode.Repeated))
			}
			key = value
		}
	}
	if key == "" {
		return "", nil
	}
	return key, checkName(keyHeader, key, names.Max)
}

// unquoteKey reads a key as the IETF draft quotes it, or bare as Stripe has it.
func unquoteKey(value string) (string, bool) {
	if value = strings.TrimSpace(value); !strings.HasPrefix(value, `"`) {
		return value, true
	}
	// A Structured Field string has only two of Go's escapes.
	if strings.Contains(strings.NewReplacer(`\\`, "", `\"`, "").Replace(value), `\`) {
		return "", false
	}
	key, err := strconv.Unquote(value)
	return key, err == nil && !strings.ContainsRune(key, '\uFFFD')
}

// requestHashes returns the hash to store, then the others that mean the same
// request: those under older secrets, and the one from before there was a secret.
func (r *run) requestHashes() ([][]byte, error) {
	input, err := r.in.hash()
	if err != nil {
		return nil, err
	}
	plain := keyring.Digest(r.call.resource.Type, r.call.resource.ID, string(input))
	hashes := append(r.gate.requestKey.Sums(plain), plain)
	for i, hash := range hashes {
		hashes[i] = slices.Concat([]byte{reqhash.Version}, hash)
	}
	return hashes, nil
}
