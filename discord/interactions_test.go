package discord_test

import (
	"context"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/discord"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

func TestAnInteractionIsVerifiedAndWrittenOnce(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		type command struct {
			Data struct {
				Name string `json:"name"`
			} `json:"data"`
		}
		g, runs := s.Gate(t, writegate.Config{}), 0
		handle := func(name string, scope writegate.Scope, auth writegate.Authentication) httpgate.Handler[command, string] {
			a, err := writegate.Define(g, writegate.Spec[command, string]{
				Name: name, Scope: scope, Authentication: auth, Timeout: testkit.Patience, Authorize: writegate.Anyone[command],
				Execute: func(_ context.Context, c *writegate.Call, in command) (string, error) {
					runs++
					return fmt.Sprintf("%s@%s %s %d", c.Actor(), c.Tenant(), in.Data.Name, runs), nil
				},
			})
			testkit.Must(t, err)
			return httpgate.Handle(a)
		}
		key, stranger := ed25519.NewKeyFromSeed(make([]byte, 32)), ed25519.NewKeyFromSeed([]byte(strings.Repeat("x", 32)))
		public := hex.EncodeToString(key.Public().(ed25519.PublicKey))
		action := handle("guild", writegate.InTenant, writegate.Authentication{})
		guild, guildErr := discord.Interactions(action, strings.ToUpper(public)+"\r\n")
		direct, directErr := discord.Interactions(handle("direct", writegate.NoTenant, writegate.Authentication{}), public)
		testkit.Must(t, errors.Join(guildErr, directErr))

		send := func(h http.Handler, body string, signer ed25519.PrivateKey, age time.Duration, status int, says string) {
			t.Helper()
			r, w := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(body)), httptest.NewRecorder()
			r.Header.Set("Content-Type", "application/json")
			if at := strconv.FormatInt(time.Now().Add(-age).Unix(), 10); signer != nil {
				r.Header.Set("X-Signature-Timestamp", at)
				r.Header.Set("X-Signature-Ed25519", hex.EncodeToString(ed25519.Sign(signer, []byte(at+body))))
			}
			h.ServeHTTP(w, r)
			testkit.Equal(t, "the status of "+w.Body.String(), w.Code, status)
			testkit.Says(t, errors.New(w.Body.String()), says)
		}
		const ping = `{"id":"1","type":1}`
		// It is longer than what is read in search of a PING.
		inGuild := `{"id":"10","type":2,"guild_id":"7","member":{"user":{"id":"42"},"roles":[]},"data":{"name":"ban","type":1},"token":"` + strings.Repeat("t", 20<<10) + `"}`
		for _, body := range []string{ping, inGuild, "not JSON", ""} {
			send(guild, body, nil, 0, 401, "authentication_required")
			send(guild, body, stranger, 0, 401, "authentication_required")
			send(guild, body, key, 10*time.Minute, 401, "authentication_required")
		}
		send(guild, inGuild, key, time.Minute, 200, "user:42@7 ban 1")
		send(guild, inGuild, key, 0, 200, "user:42@7 ban 1")
		send(guild, strings.Replace(inGuild, `"10"`, `"11"`, 1), key, 0, 200, "user:42@7 ban 2")
		const inDirect = `{"id":"12","type":2,"user":{"id":"43"},"data":{"name":"help"}}`
		send(guild, inDirect, key, 0, 400, "tenant")
		send(direct, inDirect, key, 0, 200, "user:43@ help 3")
		send(guild, `{"type":2}`, key, 0, 400, "input_invalid")

		testkit.Must(t, operator.New(g).StartMaintenance(t.Context(), operator.Maintenance{Reason: "upgrade"}))
		send(guild, ping, key, 0, 200, `{"type":1}`)
		send(guild, inGuild, key, 0, 503, "maintenance")

		_, err := discord.Interactions(action)
		testkit.Says(t, err, "public key")
		_, err = discord.Interactions(action, public[2:])
		testkit.Says(t, err, "64 hex digits")
		_, err = discord.Interactions(handle("open", writegate.NoTenant, writegate.AuthNone("a mistake")), public)
		testkit.Says(t, err, "AuthNone")
	})
}
