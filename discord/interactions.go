package discord

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/web"
)

// maxPing is far above the size of a PING, which carries no message.
const maxPing = 16 << 10

// Interactions serves an action as an application's Interactions Endpoint URL. A public key is
// the hex from the developer portal; any of them may have signed. It answers Discord's PING
// itself, and a request with a wrong or old signature with 401.
//
// The actor is the writegate.User who interacted, and the tenant is the guild, unless the action
// has a Tenant callback. The interaction's id is the idempotency key. Members that the action's
// input lacks are ignored, and its result is the interaction response.
func Interactions[In, Out any](h httpgate.Handler[In, Out], publicKeys ...string) (http.Handler, error) {
	route, ok := access.RouteOf(h)
	switch {
	case !ok:
		return nil, errors.New("discord: Interactions needs a handler from httpgate.Handle")
	case access.ActionOf(route.Action).AuthNone:
		return nil, errors.New("discord: the action is AuthNone, so no signature would be checked")
	case len(publicKeys) == 0:
		return nil, errors.New("discord: Interactions needs the application's public key")
	}
	e := &interactions{}
	for _, text := range publicKeys {
		key, err := hex.DecodeString(strings.TrimSpace(text))
		if err != nil || len(key) != ed25519.PublicKeySize {
			return nil, errors.New("discord: a public key must be the 64 hex digits from the developer portal")
		}
		e.keys = append(e.keys, key)
	}
	e.action = h.WithAuthenticator(e.authenticate)
	return e, nil
}

type interactions struct {
	keys   []ed25519.PublicKey
	action http.Handler
}

// interaction has a member in a guild, and a user elsewhere.
type interaction struct {
	ID      string `json:"id"`
	Type    int    `json:"type"`
	GuildID string `json:"guild_id"`
	User    User   `json:"user"`
	Member  struct {
		User User `json:"user"`
	} `json:"member"`
}

// ServeHTTP keeps a PING from the gate, so that the endpoint stays valid during maintenance.
func (e *interactions) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const ping, pong = 1, 1
	start, err := io.ReadAll(io.LimitReader(r.Body, maxPing))
	var i interaction
	switch {
	case err != nil:
		httpgate.Problem(w, writegate.CodeInputInvalid)
	case json.Unmarshal(start, &i) != nil || i.Type != ping:
		r = r.WithContext(r.Context())
		r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(start), r.Body))
		e.action.ServeHTTP(w, r)
	case !e.signed(r.Header, start):
		httpgate.Problem(w, errUnsigned)
	default:
		httpgate.JSON(w, http.StatusOK, map[string]int{"type": pong})
	}
}

var errUnsigned = &writegate.Error{
	Code: writegate.CodeAuthenticationRequired, Message: "The signature is missing or wrong, or its timestamp is not within five minutes of now.",
}

func (e *interactions) signed(h http.Header, body []byte) bool {
	timestamp := h.Get("X-Signature-Timestamp")
	signature, err := hex.DecodeString(h.Get("X-Signature-Ed25519"))
	if err != nil || !web.IsRecent(timestamp) {
		return false
	}
	message := append([]byte(timestamp), body...)
	return slices.ContainsFunc(e.keys, func(key ed25519.PublicKey) bool { return ed25519.Verify(key, message, signature) })
}

func (e *interactions) authenticate(r *http.Request) (none writegate.Identity, _ error) {
	body, err := io.ReadAll(r.Body) // The gate has read it already, within its limit.
	if err != nil || !e.signed(r.Header, body) {
		return none, errUnsigned
	}
	var i interaction
	err = json.Unmarshal(body, &i)
	user := cmp.Or(i.Member.User.ID, i.User.ID)
	if err != nil || i.ID == "" || user == "" {
		return none, writegate.Invalid("", "is not an interaction with an id and a user")
	}
	web.NoteMessage(r.Context(), i.ID)
	return writegate.Identity{Actor: writegate.User(user), Tenant: i.GuildID}, nil
}
