package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/demo"
)

// demoQuota is the demo's rate limit for one user in one guild.
const demoQuota = 20

type guild struct {
	ID       string `json:"id"`
	Revision int    `json:"revision"`
}

// browser is one user of the demo, who edits several guilds in turn.
type browser struct {
	server  *httptest.Server
	session wg.Session
	guilds  []guild
	edits   int
}

// demoOverHTTP measures the settings update: besides the guarded write, it has a
// permission query, a revision check and SERIALIZABLE. The clients share the process.
func demoOverHTTP(l *lab, r *report) {
	d := l.newDatabase()
	s := &service{contender: d.enter("PATCH settings", appRole, poolSize), prefix: "writegate."}
	s.gate = l.newGate(d.openStore(s.contender, ""), wg.Config{Environment: wg.Development})
	server := httptest.NewServer(get(demo.New(l.ctx, s.gate, demo.Config{Development: true, Postgres: true, Migrate: true})))
	l.atEnd(server.Close)
	server.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = headlineClients

	browsers := make([]browser, headlineClients)
	for client := range browsers {
		b := &browsers[client]
		b.server, b.session = server, get(s.gate.CreateSession(l.ctx, wg.User(userName(client)), ""))
		b.guilds = make([]guild, l.tenants/headlineClients)
		for i := range b.guilds {
			must(b.create(l.ctx, &b.guilds[i]))
		}
	}
	s.checks = nil
	s.expect(1, "SELECT sum(revision)::bigint FROM writegate_demo.guilds")
	s.expect(1, "SELECT count(*) FROM writegate.audit WHERE action = 'guild.settings.update'")
	s.call = func(ctx context.Context, r request) error { return browsers[r.client].edit(ctx, r.key) }
	s.run(l)
	r.add("The demo over HTTP, with Run", headlineClients, l.race(headlineClients, s.contender))
}

func (b *browser) create(ctx context.Context, g *guild) error {
	*g = guild{}
	return b.send(ctx, http.MethodPost, "/api/guilds", "", `{"name":"Gophers"}`, g)
}

func (b *browser) edit(ctx context.Context, key string) error {
	b.edits++
	g := &b.guilds[b.edits%len(b.guilds)]
	if g.Revision == demoQuota {
		if err := b.create(ctx, g); err != nil {
			return err
		}
	}
	patch := fmt.Sprintf(`{"expected_revision":%d,"welcome":%q}`, g.Revision, body)
	return b.send(ctx, http.MethodPatch, "/api/guilds/"+g.ID+"/settings", key, patch, g)
}

func (b *browser) send(ctx context.Context, method, path, key, content string, into *guild) error {
	req, err := http.NewRequestWithContext(ctx, method, b.server.URL+path, strings.NewReader(content))
	if err != nil {
		return err
	}
	req.Header = http.Header{
		"Origin": {site}, "X-Csrf-Token": {b.session.CSRFToken}, "Content-Type": {"application/json"}, "Idempotency-Key": {key},
	}
	req.AddCookie(b.session.Cookie)
	res, err := b.server.Client().Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	answer, err := io.ReadAll(res.Body)
	if err != nil {
		return err
	}
	if res.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s %s", method, path, res.Status, answer)
	}
	return json.Unmarshal(answer, into)
}
