package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/postgres"
)

// The peers call pgx directly, which prepares each statement once for a connection.

// bare is BEGIN, UPDATE, COMMIT, without row-level security.
func bare(d *database) *contender {
	c := d.enter("bare", plainRole, poolSize)
	c.call = func(ctx context.Context, r request) error {
		return pgx.BeginFunc(ctx, c.pool, func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, updateItem, body, r.tenant, c.name).Scan(new(int64))
		})
	}
	return c
}

// recordTables makes a schema with a peer's results, audit rows and events.
func recordTables(d *database, schema string) (tables []string) {
	d.exec(fmt.Sprintf(`CREATE SCHEMA %[1]s;
		CREATE TABLE %[1]s.results (tenant_id text, key text, hash bytea, owner uuid, result text,
			keep_until timestamptz NOT NULL DEFAULT now() + interval '1 day', PRIMARY KEY (tenant_id, key)) WITH (fillfactor = 85);
		CREATE TABLE %[1]s.audit (tenant_id text, id bigint GENERATED ALWAYS AS IDENTITY, at timestamptz NOT NULL DEFAULT now(),
			request_id text, action text, actor text, resource text, outcome text, changes text, PRIMARY KEY (tenant_id, id));
		CREATE TABLE %[1]s.outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, public_id uuid, tenant_id text,
			channel text, name text, data text, created_at timestamptz NOT NULL DEFAULT now())`, schema))
	for _, name := range []string{"results", "audit", "outbox"} {
		d.exec(postgres.PolicySQL(postgres.Table{Schema: schema, Name: name}))
		tables = append(tables, schema+"."+name)
	}
	return tables
}

const (
	setTenant = `SELECT set_config('writegate.tenant', $1, true)`
	// These two follow INSERT INTO and a schema.
	intoAudit = `.audit (tenant_id, request_id, action, actor, resource, outcome, changes)
		VALUES ($1, $2, 'item.update', $3, 'item:1', 'ok', $4)`
	intoOutbox = `.outbox (tenant_id, public_id, channel, name, data) VALUES ($1, $2, 'item:1', 'item.updated', $3)`
)

func resultJSON(revision int64) string { return fmt.Sprintf(`{"revision":%d}`, revision) }
func userName(client int) string       { return fmt.Sprint("u", client) }

// floor is bare with row-level security and the three records, pipelined into the
// same three trips. It has no guard, so no guarded write can be cheaper.
func floor(d *database) *contender {
	c := d.enter("floor", appRole, poolSize, recordTables(d, "floor")...)
	c.call = func(ctx context.Context, r request) error {
		conn, err := c.pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
		var begin, commit pgx.Batch
		begin.Queue("BEGIN")
		begin.Queue(setTenant, r.tenant)
		if err := conn.SendBatch(ctx, &begin).Close(); err != nil {
			return err
		}
		var revision int64
		if err := conn.QueryRow(ctx, updateItem, body, r.tenant, c.name).Scan(&revision); err != nil {
			return err
		}
		result := resultJSON(revision)
		commit.Queue(`INSERT INTO floor.results (tenant_id, key, result) VALUES ($1, $2, $3)`, r.tenant, r.key, result)
		commit.Queue(`INSERT INTO floor`+intoAudit, r.tenant, uuid.NewString(), userName(r.client), result)
		commit.Queue(`INSERT INTO floor`+intoOutbox, r.tenant, uuid.NewString(), result)
		commit.Queue("COMMIT")
		return conn.SendBatch(ctx, &commit).Close()
	}
	return c
}

// dbosWorkflow is a workflow of one transactional step. It
// has no session, policy, rate limit, lease, audit row, event or row-level security.
func dbosWorkflow(d *database) *contender {
	c, app, source := newDBOS(d)
	launch(c, app, func(ctx dbos.Context, tenant string) (int64, error) {
		return dbos.RunAsTransaction(ctx, source, func(ctx context.Context, tx dbos.Tx) (revision int64, err error) {
			err = tx.QueryRow(ctx, updateItem, body, tenant, c.name).Scan(&revision)
			return revision, err
		})
	})
	return c
}

// newDBOS returns an application that has no workflow yet.
func newDBOS(d *database) (*contender, dbos.Context, *dbos.DataSource) {
	// DBOS keeps one connection to listen on.
	c := d.enter("dbos", plainRole, poolSize+1)
	app := get(dbos.NewContext(d.ctx, dbos.Config{AppName: "bench", SystemDBPool: c.pool, Logger: slog.New(slog.DiscardHandler)}))
	d.atEnd(func() { _ = dbos.Shutdown(app, patience) })
	// Sharing the pool is its fastest form: the step's record joins the step's commit.
	return c, app, get(dbos.NewDataSource(app, c.pool))
}

// launch has each call run the workflow, with the key as its id.
func launch(c *contender, app dbos.Context, workflow func(dbos.Context, string) (int64, error)) {
	dbos.RegisterWorkflow(app, workflow)
	must(dbos.Launch(app))
	c.expect(1, `SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'`)
	c.call = func(_ context.Context, r request) error {
		handle, err := dbos.RunWorkflow(app, workflow, r.tenant, dbos.WithWorkflowID(r.key))
		if err != nil {
			return err
		}
		return checkRevision(handle.GetResult())
	}
}
