package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	wg "github.com/writegate/writegate"
)

const (
	withoutRelay = "writegate"
	withRelay    = "writegate with Run"
	usualWrite   = "usual write"
	hotResource  = "one hot resource"
	serial       = "serial"
)

func scenarios() map[string]func(*lab, *report) {
	return map[string]func(*lab, *report){
		"costs": costs, "loopback": loopback, "hot": hot, "turns": turns, "delayed": delayed, "paths": paths, "demo": demoOverHTTP,
		"sqlite": embedded, "large": large, "overload": overload, "soak": soak, "noisy": noisy,
	}
}

func field(d *database) []*contender {
	return []*contender{
		bare(d), floor(d), stepwise(d), dbosWorkflow(d),
		onPostgres(d, withoutRelay).recorded(), onPostgres(d, withRelay).relayed(d.lab),
		onPostgres(d, usualWrite, func(s *spec) { s.RateLimit, s.Lease = nil, nil }).recorded(),
	}
}

func (l *lab) compare(where string, contenders []*contender, r *report) (headline *table) {
	for _, clients := range l.clients {
		t := r.add(where, clients, l.race(clients, contenders...))
		t.WithoutRelay, t.WithRelay, t.Usual = t.ratios(withoutRelay), t.ratios(withRelay), t.ratios(usualWrite)
		if clients == headlineClients {
			headline = t
		}
	}
	return headline
}

func loopback(l *lab, r *report) {
	headline := l.compare("Loopback", field(l.newDatabase()), r)
	r.ratios, r.WithRelay = *headline.WithoutRelay, headline.WithRelay
	r.UsualDBOS, r.UsualFloor = headline.Usual.DBOS, headline.Usual.Floor
}

// hot has all clients write one resource, beside one client that has it to itself.
func hot(l *lab, r *report) {
	d := l.newDatabase()
	var contenders []*contender
	for _, name := range []string{hotResource, serial} {
		c := onPostgres(d, name).recorded()
		write := c.call
		c.call = func(ctx context.Context, r request) error {
			r.tenant = tenantName(0)
			return write(ctx, r)
		}
		c.alone, contenders = name == serial, append(contenders, c)
	}
	results := l.race(headlineClients, contenders...)
	r.add("One resource, without Run", headlineClients, results)
	r.HotSerial, r.HotTail = ratio(results[0], results[1]), rounded(results[0].P99/results[0].P50)
}

func delayed(l *lab, r *report) {
	l.rounds = min(l.rounds, 3)
	l.compare("1 ms added to each trip, by a proxy in this process", field(l.newDatabase().through(time.Millisecond)), r)
}

// paths are the calls that do not end in an undisturbed write.
func paths(l *lab, r *report) {
	d := l.newDatabase()
	limited := onPostgres(d, "refused: rate limit", func(s *spec) { s.RateLimit.Limit, s.RateLimit.Window = 1, time.Hour })
	revoked, foreign := onPostgres(d, "refused: revoked session"), onPostgres(d, "refused: foreign origin")
	replay := onPostgres(d, "replay")
	for _, s := range []*service{limited, revoked, foreign, replay} {
		s.writeOnce(l)
	}
	for _, session := range revoked.sessions {
		must(revoked.gate.RevokeSession(l.ctx, session.ID))
	}
	foreign.origin = "https://other.example.com"
	r.add("Other paths, without Run", headlineClients, l.race(headlineClients,
		onPostgres(d, "write").recorded(), replay.repeating(nil), limited.repeating(wg.CodeRateLimited),
		revoked.repeating(wg.CodeSessionRevoked), foreign.repeating(wg.CodeOriginNotAllowed)))
}

func firstRequest(client int) request { return request{client, tenantName(client), "first"} }

// writeOnce gives each client a write to look back on, and expects no further one.
func (s *service) writeOnce(l *lab) {
	for client := range headlineClients {
		must(s.call(l.ctx, firstRequest(client)))
	}
	s.checks = nil
	s.expect(0, sumOfRevisions(s.name))
}

// repeating sends the first request again: as it was, for a replay, or with a new
// key, for a refusal.
func (s *service) repeating(refusal error) *contender {
	s.call = func(ctx context.Context, r request) error {
		again := firstRequest(r.client)
		if refusal != nil {
			again.key = r.key
		}
		res, err := s.serve(ctx, again)
		if !errors.Is(err, refusal) || res.Meta.Replayed != (refusal == nil) {
			return errors.Join(fmt.Errorf("the wrong answer, with replayed %v", res.Meta.Replayed), err)
		}
		return nil
	}
	return s.contender
}

func embedded(l *lab, r *report) {
	l.rounds = min(l.rounds, 3)
	alone, relayed := onSQLite(l, withoutRelay).recorded(), onSQLite(l, withRelay).relayed(l)
	for _, clients := range l.clients {
		r.add("SQLite", clients, l.race(clients, alone, relayed))
	}
}

const historySQL = `
	INSERT INTO %[1]sidempotency (tenant, key, hash, owner, completed, result, held_until, keep_until, sweep_at)
	SELECT 't' || i %% %[2]d, sha256(i::text::bytea), sha256(''), gen_random_uuid(), true, '{"revision":1}',
		now(), now() + interval '1 day', now() + interval '1 day' FROM generate_series(1, %[3]d) i;
	INSERT INTO %[1]saudit (tenant, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash)
	SELECT 't' || i %% %[2]d, gen_random_uuid(), 'item.update', 'user', 'u0', 'item', '1', 'ok', '', '{"revision":1}', md5('')
	FROM generate_series(1, %[3]d) i;
	ANALYZE %[1]sidempotency, %[1]saudit`

func large(l *lab, r *report) {
	var contenders []*contender
	for range 2 {
		d := l.newDatabase()
		s := onPostgres(d, fmt.Sprintf("%d tenants, %d old results and audit rows", l.tenants, l.history))
		d.exec(fmt.Sprintf(historySQL, s.prefix, l.tenants, l.history))
		contenders = append(contenders, s.recorded())
		l.tenants, l.history = 10*l.tenants, 10*l.history
	}
	// Or the writing out of the history would fall into some rounds.
	get(l.server.Exec(l.ctx, "CHECKPOINT"))
	r.add("Tables ten times as large, without Run", headlineClients, l.race(headlineClients, contenders...))
}
