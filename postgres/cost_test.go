package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit/pgtest"
)

func TestAWriteTakesFourRoundTrips(t *testing.T) {
	t.Parallel()
	proxy, s := proxied(t)
	write := func(key string) {
		_, err := s.Identify(t.Context(), store.Lookup{TokenHashes: [][]byte{{1}}})
		must(t, err)
		_, tx := writing(t, s, key)
		must(t, tx.Commit(t.Context(), store.Records{Tenant: "a", Audit: &store.Audit{}, Events: []store.Event{{ID: someUUID}}}))
	}
	write("prepares the statements")
	time.Sleep(1100 * time.Millisecond) // Long enough for pgxpool's own rule to ping.
	proxy.Reset()
	write("counted")
	wantEqual(t, fmt.Sprint("trips in ", proxy.Trips()), proxy.RoundTrips(), 4)
}

// With a synchronous standby that never comes, a commit that waits for its flush
// waits for ever.
func TestOnlyTheWriteWaitsForAFlush(t *testing.T) {
	t.Parallel()
	server := pgtest.StartServer(t)
	db, cfg := bothRoles(server.NewDB(t))
	token := []byte{1}
	must(t, withNotes(t, db, cfg).CreateSession(t.Context(), store.NewSession{ID: "s", TokenHash: token, Life: 9 * time.Hour, Idle: time.Hour}))
	pgtest.Exec(t, db.AdminURL, "ALTER SYSTEM SET synchronous_standby_names = 'absent'")
	pgtest.Exec(t, db.AdminURL, "ALTER SYSTEM SET synchronous_commit = on")
	server.Crash(t)
	server.Start(t)

	s := mustOpen(t, cfg)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := s.Identify(ctx, store.Lookup{TokenHashes: [][]byte{token}, Idle: 3 * time.Hour})
	must(t, err)
	wantEqual(t, "touched", pgtest.Value[bool](t, db.AdminURL, `SELECT idle_until > now() + '2h' FROM writegate.sessions`), true)
	claim := newClaim("a", "k", time.Minute)
	_, tx, err := s.Admit(ctx, store.Ask{Claim: claim}, &store.TxOptions{Tenant: "a", Claim: claim})
	must(t, err)
	_, err = s.Renew(ctx, claim)
	must(t, errors.Join(err, ctx.Err()))

	var commit sync.WaitGroup
	commit.Go(func() { _ = tx.Commit(ctx, store.Records{}) })
	eventually(t, "the commit waits", func() bool { return backends(t, db, "wait_event = 'SyncRep'") == 1 })
	cancel()
	commit.Wait()
}

// Without predicate locks on the gate's tables, those cannot cause a false conflict. Nor can one
// on the rules, which no SERIALIZABLE transaction writes.
func TestTheGateTakesNoPredicateLocks(t *testing.T) {
	t.Parallel()
	db, s := fresh(t)
	// The locks of a committed transaction stay while another overlaps it.
	begin(t, s, store.TxOptions{Isolation: sql.LevelSerializable})
	_, tx := admitted(t, s, store.TxOptions{
		Tenant: "a", Isolation: sql.LevelSerializable, Claim: newClaim("a", "k", time.Minute), Revision: []byte("r"),
	})
	run(t, pgxOf(tx), "SELECT FROM notes")
	must(t, tx.Commit(t.Context(), store.Records{Tenant: "a", Audit: &store.Audit{}, Events: []store.Event{{ID: someUUID}}}))
	wantEqual(t, "schemas with predicate locks", pgtest.Value[string](t, db.AdminURL, `
		SELECT string_agg(DISTINCT c.relnamespace::regnamespace::text, ' ') FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
		WHERE l.mode = 'SIReadLock' AND c.oid <> 'writegate.rules'::regclass AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())`), "public")
}
