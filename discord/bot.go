package discord

import (
	"errors"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/writegate/writegate"
)

// BotConfig holds a bot's settings.
type BotConfig struct {
	Token string
	// APIURL includes the version. Default https://discord.com/api/v10.
	APIURL string
	// Environment, if Development, allows an APIURL on plain HTTP or loopback.
	Environment writegate.Environment
}

// Bot calls Discord as a bot. It is safe for concurrent use. It keeps count of
// the rate limits, so make one for each token and share it.
type Bot struct {
	api   *api
	token string
	// id is the bot's user id, once it has been asked for.
	id atomic.Pointer[string]
}

var tokenShape = regexp.MustCompile(`^[!-~]+$`)

// NewBot checks the settings. It does not connect.
func NewBot(c BotConfig) (*Bot, error) {
	token := strings.TrimPrefix(strings.TrimSpace(c.Token), "Bot ")
	if !tokenShape.MatchString(token) {
		return nil, errors.New("discord: Token is empty, or holds a space or a character that no token has")
	}
	api, err := newAPI(c.APIURL, c.Environment)
	if err != nil {
		return nil, err
	}
	return &Bot{api: api, token: token}, nil
}

// String leaves out the token.
func (b *Bot) String() string { return "Discord bot" }

// Close closes the idle connections. The bot still works afterwards.
func (b *Bot) Close() { b.api.transport.CloseIdleConnections() }

func (b *Bot) request(route string, ids ...string) request {
	return request{caller: "bot", authorization: "Bot " + b.token, route: route, ids: ids}
}
