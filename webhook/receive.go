package webhook

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/web"
)

// maxSignatures bounds the work of one request, since Ed25519 reads the body for each.
const maxSignatures = 16

// Sender is a service from which webhooks come.
type Sender struct {
	// Name is the id of its actor, whose kind is "webhook". Keys are scoped by it, so
	// keep it when the secrets change.
	Name string
	// Tenant is used unless the action has a Tenant callback or is NoTenant.
	Tenant string
	// Secrets are "whsec_" and base64, or "whpk_" and an Ed25519 public key in base64. Any of
	// them may have signed, so give two while rotating.
	Secrets []string
}

// String leaves out the secrets.
func (s Sender) String() string { return "webhooks from " + s.Name }

// verifier reports whether one secret has signed a request.
type verifier func(h http.Header, body []byte) bool

func (s Sender) verifiers() ([]verifier, error) {
	if input.NameFault(s.Name, input.MaxName) != "" {
		return nil, errors.New("webhook: a Sender needs a Name, of at most 255 bytes on one line")
	}
	if len(s.Secrets) == 0 {
		return nil, errors.New("webhook: a Sender needs Secrets")
	}
	list := make([]verifier, len(s.Secrets))
	for i, secret := range s.Secrets {
		if text, ok := strings.CutPrefix(strings.TrimSpace(secret), "whpk_"); ok {
			key, err := base64.StdEncoding.DecodeString(text)
			if err != nil || len(key) != ed25519.PublicKeySize {
				return nil, fmt.Errorf("webhook: Secrets[%d] must be whpk_ and the base64 of 32 bytes", i)
			}
			list[i] = publicVerifier(key)
			continue
		}
		shared, err := signer(i, secret)
		if err != nil {
			return nil, err
		}
		list[i] = func(h http.Header, body []byte) bool { return shared.VerifyIgnoringTimestamp(body, h) == nil }
	}
	return list, nil
}

// publicVerifier checks the format's asymmetric signatures, which its reference library lacks.
func publicVerifier(key ed25519.PublicKey) verifier {
	return func(h http.Header, body []byte) bool {
		message := append([]byte(h.Get(standard.HeaderWebhookID)+"."+h.Get(standard.HeaderWebhookTimestamp)+"."), body...)
		return slices.ContainsFunc(strings.Fields(h.Get(standard.HeaderWebhookSignature)), func(field string) bool {
			text, asymmetric := strings.CutPrefix(field, "v1a,")
			signature, err := base64.StdEncoding.DecodeString(text)
			return asymmetric && err == nil && ed25519.Verify(key, message, signature)
		})
	}
}

// Authenticator admits the webhooks of one sender, and answers any other request with 401.
// The webhook-id is the idempotency key, whatever another header says. Members of the
// payload that the action's input lacks are ignored.
func Authenticator(s Sender) (httpgate.Authenticator, error) {
	if _, err := s.verifiers(); err != nil {
		return nil, err
	}
	s.Secrets = slices.Clone(s.Secrets)
	return AuthenticatorFor(func(*http.Request) (Sender, error) { return s, nil }), nil
}

// AuthenticatorFor is Authenticator for senders that differ by request, such as one for
// each tenant. find gets a request that is not verified yet, and returns the zero Sender
// if it knows none. Its error is answered with store_unavailable.
func AuthenticatorFor(find func(*http.Request) (Sender, error)) httpgate.Authenticator {
	return func(r *http.Request) (none writegate.Identity, _ error) {
		id := r.Header.Get(standard.HeaderWebhookID)
		// An error, since with no identity the cookie of any user would stand in for a signature.
		if n := len(strings.Fields(r.Header.Get(standard.HeaderWebhookSignature))); id == "" || n == 0 || n > maxSignatures {
			return none, refusal("The request needs a webhook-id, and 1 to 16 signatures in webhook-signature.")
		}
		if !web.IsRecent(r.Header.Get(standard.HeaderWebhookTimestamp)) {
			return none, refusal("The webhook-timestamp is not within five minutes of now.")
		}
		body, err := io.ReadAll(r.Body) // The gate has read it already, within its limit.
		if err != nil {
			return none, err
		}
		r.Body = io.NopCloser(bytes.NewReader(body)) // For find.
		sender, err := find(r)
		// A malformed tenant in the path is an unknown sender too.
		if err != nil && !errors.Is(err, writegate.CodeInputInvalid) {
			return none, &writegate.Error{Code: writegate.CodeStoreUnavailable, Cause: fmt.Errorf("webhook: finding the sender: %w", err)}
		}
		if err != nil || len(sender.Secrets) == 0 {
			return none, refusal(wrongSignature)
		}
		verifiers, err := sender.verifiers()
		if err != nil {
			return none, &writegate.Error{Code: writegate.CodeInternalError, Cause: err}
		}
		if !slices.ContainsFunc(verifiers, func(signed verifier) bool { return signed(r.Header, body) }) {
			return none, refusal(wrongSignature)
		}
		web.NoteMessage(r.Context(), id)
		return writegate.Identity{Actor: writegate.Actor{Kind: "webhook", ID: sender.Name}, Tenant: sender.Tenant}, nil
	}
}

// wrongSignature also answers for an unknown sender, so that nobody can list the known ones.
const wrongSignature = "The webhook-signature does not match."

func refusal(message string) error {
	return &writegate.Error{Code: writegate.CodeAuthenticationRequired, Message: message}
}
