// Package webhook sends signed webhooks in the Standard Webhooks format, as an
// effect of a turn. The effect's key is the webhook-id.
//
// Authenticator receives them, with the webhook-id as an action's idempotency key.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/turn"
	"github.com/writegate/writegate/internal/web"
)

const (
	secretPrefix = "whsec_"
	maxPayload   = 1 << 20
)

// ErrGone is in the permanent error for a 410, by which a receiver asks to be
// sent nothing more. Disable the endpoint.
var ErrGone = errors.New("webhook: the receiver answered 410 Gone")

// A turn keeps it, so that Perform can return it on every replay.
func init() { turn.RegisterErrorKind(turn.Sentinels("webhook", ErrGone)) }

// Config describes one receiver.
type Config struct {
	// URL may hold a secret in its path or query: errors name only its host.
	URL string
	// Secrets are as NewSecret makes them. Each one signs, so give two while rotating.
	Secrets []string
	// DedupeWindow is how long the receiver ignores a repeated webhook-id. With
	// zero, a webhook that may have arrived parks its turn.
	DedupeWindow time.Duration
	// Timeout bounds one attempt. Default 15 seconds.
	Timeout time.Duration
	// FailAfterAttempts has Perform return writegate.ErrOutOfAttempts for a receiver that
	// stays out of reach or keeps refusing, so that a tenant's dead endpoint parks no turn.
	FailAfterAttempts bool
	// Environment, if Development, allows plain HTTP and addresses that are not public.
	Environment writegate.Environment
	// TLS is optional, for a private authority or a client certificate.
	TLS *tls.Config
}

// Endpoint makes webhook effects for one receiver. It is safe for concurrent use,
// cheap to make, and keeps no connection.
type Endpoint struct {
	url               string
	origin            web.Origin
	signers           []*standard.Webhook
	window, timeout   time.Duration
	failAfterAttempts bool
	transport         *http.Transport
}

// Receipt says that the receiver accepted a webhook.
type Receipt struct {
	// ID is the webhook-id.
	ID     string `json:"id"`
	Status int    `json:"status"`
}

// NewSecret returns a fresh secret for one endpoint.
func NewSecret() string {
	key := make([]byte, 32)
	rand.Read(key)
	return secretPrefix + base64.StdEncoding.EncodeToString(key)
}

// New checks the settings. It does not connect.
func New(c Config) (*Endpoint, error) {
	e := &Endpoint{url: strings.TrimSpace(c.URL), window: c.DedupeWindow, timeout: cmp.Or(c.Timeout, 15*time.Second), failAfterAttempts: c.FailAfterAttempts}
	var err error
	if e.origin, err = web.OriginOf(e.url); err != nil {
		return nil, fmt.Errorf("webhook: URL is not valid: %w", err)
	}
	dialer := &net.Dialer{}
	if c.Environment != writegate.Development {
		if err := cmp.Or(e.origin.Public(), checkLiteral(e.url)); err != nil {
			return nil, fmt.Errorf("webhook: URL is refused in production: %w", err)
		}
		dialer.Control = refusePrivate
	}
	if e.signers, err = signers(c.Secrets); err != nil {
		return nil, err
	}
	if e.timeout < time.Millisecond || e.window != 0 && e.window <= e.timeout {
		return nil, errors.New("webhook: Timeout must be at least a millisecond, and DedupeWindow zero or longer than Timeout")
	}
	// No proxy, which would dial past the check. No idle connections: one that the
	// receiver closes as it is reused would put a webhook in doubt.
	e.transport = &http.Transport{
		DialContext: dialer.DialContext, TLSClientConfig: c.TLS.Clone(), TLSHandshakeTimeout: e.timeout,
		DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10,
	}
	return e, nil
}

func signers(secrets []string) ([]*standard.Webhook, error) {
	if len(secrets) == 0 {
		return nil, errors.New("webhook: Secrets is empty; make one with webhook.NewSecret")
	}
	list := make([]*standard.Webhook, len(secrets))
	for i, secret := range secrets {
		var err error
		if list[i], err = signer(i, secret); err != nil {
			return nil, err
		}
	}
	return list, nil
}

func signer(i int, secret string) (*standard.Webhook, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(secret), secretPrefix))
	if err != nil || len(key) < 24 || len(key) > 64 {
		return nil, fmt.Errorf("webhook: Secrets[%d] must be whsec_ and the base64 of 24 to 64 bytes", i)
	}
	return standard.NewWebhookRaw(key)
}

// String leaves out the secrets and the URL's path.
func (e *Endpoint) String() string { return "webhook to " + e.origin.String() }

// Message returns the effect that posts payload as JSON, of up to 1 MiB.
func (e *Endpoint) Message(payload any) writegate.Effect[Receipt] {
	return writegate.Effect[Receipt]{
		DedupeWindow:      e.window,
		Timeout:           e.timeout,
		Payload:           payload,
		FailAfterAttempts: e.failAfterAttempts,
		Send: func(ctx context.Context, a writegate.Attempt) (Receipt, error) {
			req, err := e.request(ctx, a.Key, payload)
			if err != nil {
				return Receipt{}, writegate.Permanent(fmt.Errorf("webhook: %w", err))
			}
			answer, err := web.SendOnce(e.transport, req, 0)
			if err := e.sort(answer, err); err != nil {
				return Receipt{}, err
			}
			return Receipt{a.Key, answer.Status}, nil
		},
	}
}

func (e *Endpoint) request(ctx context.Context, id string, payload any) (*http.Request, error) {
	body, err := json.Marshal(payload)
	if err != nil {
		return nil, err
	}
	if len(body) > maxPayload {
		return nil, errors.New("the payload is over 1 MiB")
	}
	now := time.Now()
	signatures := make([]string, len(e.signers))
	for i, signer := range e.signers {
		if signatures[i], err = signer.Sign(id, now, body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the URL is not valid")
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "writegate")
	req.Header.Set(standard.HeaderWebhookID, id)
	req.Header.Set(standard.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	req.Header.Set(standard.HeaderWebhookSignature, strings.Join(signatures, " "))
	return req, nil
}

// sort marks an attempt's outcome. It leaves out the answer's body, which may
// repeat the URL.
func (e *Endpoint) sort(a web.Answer, err error) error {
	switch {
	case errors.Is(err, errNotPublic):
		return writegate.Permanent(fmt.Errorf("%s: %w", e, errNotPublic))
	case errors.Is(err, web.ErrNotSent):
		return writegate.NotSent(fmt.Errorf("%s: %w", e, err))
	case err != nil:
		return fmt.Errorf("%s: %w", e, err)
	case a.Status/100 == 2:
		return nil
	}
	err = fmt.Errorf("%s: the receiver answered %d %s", e, a.Status, http.StatusText(a.Status))
	switch {
	case a.Status == http.StatusGone:
		return writegate.Permanent(ErrGone)
	case a.Status == http.StatusMovedPermanently, a.Status == http.StatusTemporaryRedirect, a.Status == http.StatusPermanentRedirect:
		return writegate.Permanent(fmt.Errorf("%w, and redirects are not followed", err))
	case a.Status/100 == 4:
		return &writegate.SendError{Err: err, RetryAfter: a.RetryAfter()}
	}
	// A 302 or 303 often follows a POST that was acted on, and a proxy answers 502,
	// 503 or 504 also when the service behind it had begun.
	return err
}
