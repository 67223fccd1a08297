package discord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/oauth2"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/origin"
	"github.com/writegate/writegate/internal/vault"
)

// LoginConfig holds the settings of the OAuth2 login.
type LoginConfig struct {
	ClientID, ClientSecret string
	// RedirectURL is where Callback is mounted, exactly as registered at Discord.
	RedirectURL string
	// Store is the gate's store, which keeps the tokens.
	Store writegate.Store
	// Secrets encrypt the tokens, and may be the gate's own. The first is the
	// current one; tokens under a later one move to it when they are next used.
	Secrets []string
	// Environment, if Development, allows plain HTTP, loopback and short secrets.
	Environment writegate.Environment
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
	// Logger hears of logins that fail on our side or Discord's. Default slog.Default().
	Logger *slog.Logger
}

// Login logs browsers in through Discord, as writegate.User with their Discord id,
// and asks Discord on their behalf. It is safe for concurrent use. Nodes with the
// same store and secrets can finish one another's logins.
type Login struct {
	gate    *writegate.Gate
	api     *api
	tokens  *tokens
	states  *vault.Vault[state]
	used    *vault.Vault[struct{}]
	secure  bool
	onLogin func(context.Context, User) error
	onError func(http.ResponseWriter, *http.Request, error)
	log     *slog.Logger
}

// NewLogin checks the settings and reports every mistake. The gate needs
// Config.Browser. It does not connect.
func NewLogin(gate *writegate.Gate, c LoginConfig) (*Login, error) {
	c.ClientID, c.ClientSecret = strings.TrimSpace(c.ClientID), strings.TrimSpace(c.ClientSecret)
	api, err := newAPI(c.APIURL, c.Environment)
	if err == nil {
		base, _ := url.Parse(api.url) // newAPI has parsed it.
		c.AuthorizeURL = cmp.Or(c.AuthorizeURL, base.Scheme+"://"+base.Host+"/oauth2/authorize")
		err = checkURL("AuthorizeURL", c.AuthorizeURL, c.Environment)
	}
	if err := errors.Join(err, c.check(gate)); err != nil {
		return nil, err
	}
	store, purpose := driver.Unseal(c.Store), "discord "+c.ClientID
	oauth := &oauthClient{api, oauth2.Config{
		ClientID: c.ClientID, ClientSecret: c.ClientSecret, RedirectURL: c.RedirectURL, Scopes: []string{"identify", "guilds"},
		// Left to guess the style, x/oauth2 would send a failed request twice.
		Endpoint: oauth2.Endpoint{AuthURL: c.AuthorizeURL, TokenURL: api.url + "/oauth2/token", AuthStyle: oauth2.AuthStyleInHeader},
	}}
	return &Login{
		gate: gate, api: api, secure: c.Environment != writegate.Development,
		tokens: &tokens{oauth, vault.New[grant](store, c.Secrets, purpose+" grant"), vault.New[struct{}](store, c.Secrets, purpose+" refresh")},
		states: vault.New[state](store, c.Secrets, purpose+" state"),
		used:   vault.New[struct{}](store, c.Secrets, purpose+" used state"),

		onLogin: c.OnLogin, onError: c.OnError, log: cmp.Or(c.Logger, slog.Default()),
	}, nil
}

func (c LoginConfig) check(gate *writegate.Gate) error {
	errs := []error{checkURL("RedirectURL", c.RedirectURL, c.Environment)}
	addIf := func(wrong bool, mistake string) {
		if wrong {
			errs = append(errs, errors.New("discord: "+mistake))
		}
	}
	addIf(gate == nil, "NewLogin needs a gate")
	addIf(c.Store == nil, "Store is missing; give it the gate's store")
	addIf(c.ClientID == "", "ClientID is empty")
	addIf(c.ClientSecret == "", "ClientSecret is empty")
	addIf(len(c.Secrets) == 0 || slices.Contains(c.Secrets, ""), "Secrets needs a secret to encrypt the tokens, and none may be empty")
	addIf(c.Environment != writegate.Development && slices.ContainsFunc(c.Secrets, func(s string) bool { return len(s) < 32 }),
		"Secrets has one under 32 bytes, which production refuses; make one with: openssl rand -base64 32")
	return errors.Join(errs...)
}

func checkURL(field, value string, env writegate.Environment) error {
	o, err := origin.Of(value)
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
