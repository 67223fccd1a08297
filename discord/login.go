package discord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/oauth2"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/secret"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/web"
)

// LoginConfig holds the settings of the OAuth2 login.
type LoginConfig struct {
	ClientID, ClientSecret string
	// RedirectURL is where Callback is mounted, exactly as registered at Discord.
	RedirectURL string
	// APIURL includes the version. Default https://discord.com/api/v10.
	APIURL string
	// AuthorizeURL is the consent page. Default /oauth2/authorize on APIURL's host.
	AuthorizeURL string

	// OnLogin, if set, runs before the session is made. An error ends the login;
	// one from writegate.Deny is shown as a refusal.
	OnLogin func(context.Context, User) error
	// OnError, if set, answers a failed login in place of the built-in page. The
	// error is ErrDeclined, ErrExpired, ErrForged, OnLogin's or a retryable one.
	OnError func(http.ResponseWriter, *http.Request, error)
}

// Login logs browsers in through Discord, as writegate.User with their Discord id,
// and asks Discord on their behalf. It is safe for concurrent use. Nodes with the
// same store and secrets can finish one another's logins.
type Login struct {
	gate    *writegate.Gate
	api     *api
	tokens  *tokens
	states  *secret.Vault[state]
	used    *secret.Vault[struct{}]
	secure  bool
	onLogin func(context.Context, User) error
	onError func(http.ResponseWriter, *http.Request, error)
	log     *slog.Logger

	revokeCookie func(context.Context, http.Header) error
	auditLogin   func(*http.Request, string, store.Actor)
}

// NewLogin checks the settings and reports every mistake. It does not connect.
//
// The gate needs Config.Browser. Its store keeps the users' tokens, encrypted under
// its Config.Secrets. In production every URL must be HTTPS, and not loopback.
func NewLogin(gate *writegate.Gate, c LoginConfig) (*Login, error) {
	if gate == nil {
		return nil, errors.New("discord: NewLogin needs a gate from writegate.New")
	}
	parts := access.Of(gate)
	host := parts.Outline().Config.(writegate.Config)
	c.ClientID, c.ClientSecret = strings.TrimSpace(c.ClientID), strings.TrimSpace(c.ClientSecret)
	api, err := newAPI(c.APIURL, host.Environment)
	if err == nil {
		base, _ := url.Parse(api.url) // newAPI has parsed it.
		c.AuthorizeURL = cmp.Or(c.AuthorizeURL, base.Scheme+"://"+base.Host+"/oauth2/authorize")
		err = checkURL("AuthorizeURL", c.AuthorizeURL, host.Environment)
	}
	if err := errors.Join(err, c.check(host, len(parts.Secrets()) > 0)); err != nil {
		return nil, err
	}
	store, secrets, purpose := parts.Store, parts.Secrets(), "discord "+c.ClientID
	oauth := &oauthClient{api, oauth2.Config{
		ClientID: c.ClientID, ClientSecret: c.ClientSecret, RedirectURL: c.RedirectURL, Scopes: []string{"identify", "guilds"},
		// Left to guess the style, x/oauth2 would send a failed request twice.
		Endpoint: oauth2.Endpoint{AuthURL: c.AuthorizeURL, TokenURL: api.url + "/oauth2/token", AuthStyle: oauth2.AuthStyleInHeader},
	}}
	return &Login{
		gate: gate, api: api, secure: host.Environment != writegate.Development,
		tokens: &tokens{oauth, secret.NewVault[grant](store, secrets, purpose+" grant"), secret.NewVault[struct{}](store, secrets, purpose+" refresh")},
		states: secret.NewVault[state](store, secrets, purpose+" state"),
		used:   secret.NewVault[struct{}](store, secrets, purpose+" used state"),

		onLogin: c.OnLogin, onError: c.OnError, log: parts.Log, revokeCookie: parts.RevokeCookie, auditLogin: parts.AuditLogin,
	}, nil
}

func (c LoginConfig) check(host writegate.Config, hasSecret bool) error {
	errs := []error{checkURL("RedirectURL", c.RedirectURL, host.Environment)}
	addIf := func(wrong bool, mistake string) {
		if wrong {
			errs = append(errs, errors.New("discord: "+mistake))
		}
	}
	addIf(host.Browser == nil, "the gate has no Config.Browser, which its sessions need")
	addIf(!hasSecret, "the gate has no Config.Secrets, which its sessions and the users' tokens need")
	addIf(c.ClientID == "", "ClientID is empty")
	addIf(c.ClientSecret == "", "ClientSecret is empty")
	return errors.Join(errs...)
}

func checkURL(field, value string, env writegate.Environment) error {
	o, err := web.OriginOf(value)
	if err != nil {
		return fmt.Errorf("discord: %s is not valid: %w", field, err)
	}
	if err := o.Public(); err != nil && env != writegate.Development {
		return fmt.Errorf("discord: %s is refused in production: %w", field, err)
	}
	return nil
}

// String leaves out the secrets.
func (l *Login) String() string { return "Discord login" }

// Close closes the idle connections. The login still works afterwards.
func (l *Login) Close() { l.api.transport.CloseIdleConnections() }
