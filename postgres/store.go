// Package postgres is the gate's store for PostgreSQL 15 and later.
//
// It works with two roles. Actions run as the restricted role, under row-level
// security; the owner changes the schema, cleans up and serves system mode.
// Behind PgBouncer in transaction mode, add default_query_exec_mode=exec to the
// URLs.
package postgres

import (
	"cmp"
	"context"
	"database/sql/driver"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/txguard"
)

// Config says how to reach the database. Give each role a URL or a pool.
//
// With the restricted role alone, the store serves actions, but cannot run system
// mode or write rules, and leaves clean-up to a process that has the owner. With
// the owner alone there is no row-level security.
type Config struct {
	// OwnerURL and AppURL connect as the owner and as the restricted role. The
	// parameter pool_max_conns sets a pool's size; the default is 20, or 16 with
	// default_query_exec_mode=exec. With several hosts, the store takes the one that can write.
	OwnerURL, AppURL string
	// OwnerPool and AppPool are the application's own pools, which the store never
	// closes, but resets after a failover. It keeps two more connections like theirs
	// open, for renewals, and opens up to six spares while a pool is exhausted.
	OwnerPool, AppPool *pgxpool.Pool
	// Schema holds the gate's tables. The default is "writegate".
	Schema string
	// Migrate makes Open call [Migrate] first. Without it, Open runs no DDL.
	Migrate bool
}

type seal = store.Seal

// Store is a PostgreSQL database, ready to be given to writegate.New.
type Store struct {
	seal
	inner *pgStore
}

// Open connects, and checks that the schema is current and that the restricted
// role has its grants and cannot get round the policies.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	db, err := connect(ctx, cfg)
	if err != nil {
		return nil, err
	}
	s, err := newStore(ctx, db, cfg.Migrate)
	if err != nil {
		db.close()
		return nil, err
	}
	return &Store{store.NewSeal(s), s}, nil
}

// Close closes the pools that Open made, once their transactions have ended.
func (s *Store) Close() error {
	s.inner.close()
	return s.inner.handles.Close()
}

// pgStore implements store.Store.
type pgStore struct {
	*database
	// actions is the restricted role's pool, or else the owner's.
	actions *pgxpool.Pool
	// lockWaiter admits one statement that may wait, for a row lock or a standby, to the
	// reserve, so that its other connection is always there for renewals.
	lockWaiter *limit.Share
	// connectors lend a pool's connections as database/sql needs them.
	connectors map[*pgxpool.Pool]driver.Connector
	shared     map[*pgxpool.Pool]sharing
	handles    *txguard.Handles
	// checkClientEvery is the client_connection_check_interval of an action, which Windows lacks.
	checkClientEvery string
	// needGuard has the TxOptions.Code of transactions that have needed the commit guard.
	needGuard sync.Map
	// Without these, keys do not take the short path: a takeover could not end their holder,
	// or the database's default isolation has turned out to be above READ COMMITTED.
	mayEndBackends  bool
	defaultIsStrict atomic.Bool
	queues          atomic.Pointer[turnQueues]
	groups          groups
	// lastSeen is the databaseSQL of the store's own connections, when it last asked.
	lastSeen atomic.Value
	// modes says how a transaction's pool sends statements, by TxOptions.System.
	modes map[bool]pgx.QueryExecMode

	resetting sync.Mutex
	lastReset map[*pgxpool.Pool]time.Time
}

func newStore(ctx context.Context, db *database, migrate bool) (*pgStore, error) {
	if migrate {
		if err := db.migrate(ctx); err != nil {
			return nil, err
		}
	} else if err := db.checkRoles(ctx); err != nil {
		return nil, err
	}
	if err := db.checkSchema(ctx); err != nil {
		return nil, err
	}
	s := &pgStore{database: db, actions: cmp.Or(db.app, db.owner), lockWaiter: limit.NewShare(limit.Rule{Size: 1}), lastReset: map[*pgxpool.Pool]time.Time{}}
	s.modes = map[bool]pgx.QueryExecMode{
		false: s.actions.Config().ConnConfig.DefaultQueryExecMode,
		true:  cmp.Or(db.owner, db.app).Config().ConnConfig.DefaultQueryExecMode,
	}
	const abilities = `SELECT has_function_privilege('pg_catalog.pg_terminate_backend(integer, bigint)', 'EXECUTE'),
		CASE current_setting('dynamic_shared_memory_type') WHEN 'windows' THEN '0' ELSE '1000' END`
	if err := s.actions.QueryRow(ctx, abilities, unprepared).Scan(&s.mayEndBackends, &s.checkClientEvery); err != nil {
		return nil, failure(ctx, nil, err)
	}
	if err := s.openReserve(ctx); err != nil {
		return nil, err
	}
	if err := s.sharePools(ctx); err != nil {
		return nil, err
	}
	s.handles = txguard.NewHandles()
	return s, nil
}

func (s *pgStore) Traits() store.Traits {
	return store.Traits{RowSecurity: s.app != nil, LateLimit: 5 * time.Minute, ChecksCaller: true, Parallel: int(s.actions.Stat().MaxConns())}
}
