package adopt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/postgres"
)

// gated is the service with a gate beside it. Each step replaces one of its routes.
type gated struct {
	*service
	routes  routes
	gate    *writegate.Gate
	receipt *writegate.TurnType[invoice, bool]
}

// startGated returns the service after the given steps. Call stop once its server has shut down.
func startGated(ctx context.Context, s *service, db postgres.Config, secret string, taken []step) (g *gated, stop func() error, err error) {
	store, err := postgres.Open(ctx, db)
	if err != nil {
		return nil, nil, err
	}
	gate, err := newGate(store, s, secret)
	g = &gated{service: s, routes: s.routes(), gate: gate}
	for i := 0; i < len(taken) && err == nil; i++ {
		err = taken[i].move(g)
	}
	if err != nil {
		return nil, nil, errors.Join(err, store.Close())
	}
	go func() {
		if err := gate.Run(ctx); err != nil { // It runs turns, relays events and deletes expired records.
			log.Print(err)
		}
	}()
	return g, func() error { return errors.Join(gate.Shutdown(context.Background()), store.Close()) }, nil
}

func newGate(store writegate.Store, s *service, secret string) (*writegate.Gate, error) {
	return writegate.New(store, writegate.Config{
		Secrets: []string{secret},
		Browser: &writegate.Browser{BaseURL: baseURL, TenantOrigin: s.orgOfOrigin},
		Turns:   writegate.TurnConfig{PollEvery: 200 * time.Millisecond}, // How soon a turn from Join is found.
	})
}

// mount puts an action in the place of an old route. CORS goes round that route alone, since it
// keeps a tenant's page from whatever is not the gate's.
func mount[In, Out any](g *gated, pattern string, respond httpgate.Responder[Out], spec writegate.Spec[In, Out]) error {
	action, err := writegate.Define(g.gate, spec)
	if err != nil {
		return err
	}
	h := httpgate.Handle(action).WithAuthenticator(g.identify).WithDecoder(decodeAsBefore[In]).WithResponder(respond)
	g.routes[pattern] = httpgate.CORS(g.gate, h)
	return nil
}

// identify reads the service's own cookie.
func (g *gated) identify(r *http.Request) (writegate.Identity, error) {
	u, err := g.userOf(r)
	switch {
	case errors.Is(err, errNotLoggedIn):
		return writegate.Identity{}, writegate.CodeAuthenticationRequired
	case err != nil: // An outage must log nobody out.
		return writegate.Identity{}, fmt.Errorf("%w: %w", writegate.CodeStoreUnavailable, err)
	}
	return writegate.Identity{Actor: writegate.User(u.org + "/" + u.name), Tenant: u.org}, nil
}

// decodeAsBefore ignores unknown members, which the gate would refuse.
func decodeAsBefore[In any](_ *http.Request, body []byte, in *In) error {
	if len(body) == 0 {
		return nil
	}
	return json.Unmarshal(body, in)
}

var oldCodes = map[writegate.Code]string{
	writegate.CodeInputInvalid:           errBadRequest.code,
	writegate.CodeAuthenticationRequired: errNotLoggedIn.code,
	writegate.CodeOriginNotAllowed:       errBadOrigin.code,
}

// answerAsBefore keeps the form of errors that the service's clients know.
func answerAsBefore[Out any](status int) httpgate.Responder[Out] {
	return func(w http.ResponseWriter, _ *http.Request, res writegate.Result[Out], err error) {
		if e := writegate.ErrorOf(err); e != nil {
			err = refusal{e.Status, cmp.Or(oldCodes[e.Code], string(e.Code))}
		}
		answer(w, status, res.Value, err)
	}
}

// coded is the refusal as an action returns it.
func (r refusal) coded() error {
	return &writegate.Error{Code: writegate.Code(r.code), Status: r.status}
}
