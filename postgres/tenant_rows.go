package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/store"
)

// movingName is the application_name of a transaction that reads, loads or erases a tenant.
const movingName = "writegate tenant"

// movingSQL makes each type's text the same on every server, lifts the limits that are meant
// for requests, and tells the application's triggers what is going on.
const movingSQL = `
SELECT set_config('writegate.tenant', $1::text, true), count(set_config(name, value, true)) FROM (VALUES
	('application_name', '` + movingName + `'), ('writegate.moving', 'on'), ('jit', 'off'),
	('statement_timeout', '0'), ('idle_in_transaction_session_timeout', '0'), ('client_encoding', 'UTF8'),
	('DateStyle', 'ISO, YMD'), ('IntervalStyle', 'postgres'), ('TimeZone', 'UTC'), ('extra_float_digits', '3'),
	('bytea_output', 'hex'), ('lc_monetary', 'C'), ('xmloption', 'content'), ('array_nulls', 'on')) settings (name, value)`

// tenantRows implements store.TenantRows.
type tenantRows struct {
	store  *pgStore
	conn   *pgx.Conn
	tenant string
}

// inTenant runs fn in a transaction of the owner's, and rolls back what fn leaves.
func (s *pgStore) inTenant(ctx context.Context, begin, tenant string, fn func(*tenantRows) error) error {
	return s.briefly(ctx, s.owner, func(conn *pgx.Conn) error {
		var b pgx.Batch
		b.Queue(begin)
		b.Queue(movingSQL, tenant)
		r := &tenantRows{s, conn, tenant}
		if err := r.send(ctx, &b); err != nil {
			return err
		}
		return fn(r)
	})
}

func (s *pgStore) ReadTenant(ctx context.Context, tenant string, fn func(store.TenantRows) error) error {
	return s.inTenant(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", tenant, func(r *tenantRows) error { return fn(r) })
}

func (r *tenantRows) send(ctx context.Context, b *pgx.Batch) error {
	if b.Len() == 0 {
		return nil
	}
	return failure(ctx, r.conn, r.conn.SendBatch(ctx, b).Close())
}

// The clock stands for the grants of leases that a crash has lost, as in next_token.
const tenantFactsSQL = `
SELECT @schema@.tenant_state($1::text),
	(SELECT @schema@.rule_json(r) FROM @schema@.rules r WHERE kind = 'tenant' AND subject = $1::text AND coalesce(until > now(), true)),
	@schema@.next_token(greatest((SELECT token FROM @schema@.token_floor), (SELECT max(token) FROM @schema@.leases WHERE tenant = $1::text))),
	(SELECT max(channel_floor) FROM @schema@.relay)`

func (r *tenantRows) Facts(ctx context.Context) (f store.TenantFacts, err error) {
	var b pgx.Batch
	b.Queue(r.store.sql(tenantFactsSQL), r.tenant).QueryRow(into((*string)(&f.State), &f.Block, &f.TokenFloor, &f.ChannelFloor))
	err = r.send(ctx, &b)
	return f, err
}

func (r *tenantRows) Any(ctx context.Context, from, where string) (found bool, err error) {
	// Not EXISTS, for which the planner hopes to meet a row early in a scan of all tenants'.
	query := `WITH found AS MATERIALIZED (SELECT FROM ` + from + ` WHERE ` + where + `) SELECT FROM found LIMIT 1`
	result := r.conn.PgConn().ExecParams(ctx, query, nil, nil, nil, nil).Read()
	return result.CommandTag.RowsAffected() > 0, failure(ctx, r.conn, result.Err)
}

func columnList(columns []string) string {
	quoted := make([]string, len(columns))
	for i, column := range columns {
		quoted[i] = pgx.Identifier{column}.Sanitize()
	}
	return strings.Join(quoted, ", ")
}

// Each gives every value in the text of its type, so it needs to know none.
func (r *tenantRows) Each(ctx context.Context, t store.Table, fn func([]any) error) (err error) {
	query := `SELECT ` + columnList(t.Columns) + ` FROM ` + t.From + ` WHERE ` + t.Moving()
	if t.Order != "" {
		query += ` ORDER BY ` + t.Order
	}
	reading, stop := context.WithCancel(ctx)
	defer stop()
	result, row := r.conn.PgConn().ExecParams(reading, query, nil, nil, nil, nil), make([]any, len(t.Columns))
	for err == nil && result.NextRow() {
		for i, text := range result.Values() {
			if row[i] = nil; text != nil {
				row[i] = string(text)
			}
		}
		if err = fn(row); err != nil {
			stop() // Close would read the remaining rows.
		}
	}
	_, closed := result.Close()
	return cmp.Or(err, failure(ctx, r.conn, closed))
}

// eraseBatch is for the application's tables. The gate's have wider rows, or hold up the relay.
const eraseBatch = 10_000

// relayTables are changed only under the relay's lock.
var relayTables = []string{"outbox", "events", "channels", "deliveries"}

// floorSQL is what to raise before deleting from one of the gate's tables, so that the name's
// next owner gets no token and no position a second time.
var floorSQL = map[string]string{
	"leases":   `UPDATE @schema@.token_floor SET token = greatest(token, (SELECT max(token) FROM @schema@.leases WHERE tenant = $1::text))`,
	"channels": `UPDATE @schema@.relay SET channel_floor = greatest(channel_floor, (SELECT max(head) FROM @schema@.channels WHERE tenant = $1::text))`,
}

const requireErasingSQL = `SELECT @schema@.require_erasing($1::text)`

func (s *pgStore) EraseRows(ctx context.Context, tenant string, g store.TableGroup) (counts []int64, err error) {
	// One statement, at whose end the foreign keys are checked.
	var deletes, tallies []string
	for i, t := range g.Tables {
		where, batch := t.Where, eraseBatch
		if t.Gate {
			batch = sweepBatch
		}
		if !g.Cyclic {
			// The condition is repeated because partitions have the same ctids.
			where = fmt.Sprintf(`ctid = ANY (ARRAY(SELECT ctid FROM %s WHERE %s LIMIT %d)) AND %[2]s`, t.From, t.Where, batch)
		}
		deletes = append(deletes, fmt.Sprintf(`gone%d AS (DELETE FROM %s WHERE %s RETURNING 1)`, i, t.From, where))
		tallies = append(tallies, fmt.Sprintf(`(SELECT count(*) FROM gone%d)`, i))
	}
	err = s.control(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(movingSQL, tenant)
		b.Queue(s.sql(requireErasingSQL), tenant)
		if t := g.Tables[0]; t.Gate {
			if slices.Contains(relayTables, t.Name) {
				b.Queue(s.sql(`SELECT @schema@.lock_relay()`))
			}
			if raise, ok := floorSQL[t.Name]; ok {
				b.Queue(s.sql(raise), tenant)
			}
			if t.Name == "activity" || t.Name == "activity_totals" {
				s.queueEraseActivity(b, tenant)
			}
		}
		b.Queue(`WITH ` + strings.Join(deletes, ", ") + ` SELECT ARRAY[` + strings.Join(tallies, ", ") + `]`).QueryRow(into(&counts))
	})
	return counts, err
}

// queueSkipTicks leaves every node too far behind to know what has changed, so each drops its cached values.
func (s *pgStore) queueSkipTicks(b *pgx.Batch, channelFloor int64) {
	b.Queue(s.sql(`SELECT @schema@.lock_relay()`))
	b.Queue(s.sql(`UPDATE @schema@.relay SET tick = tick + $1::bigint, channel_floor = greatest(channel_floor, $2::bigint)`), store.KeptTicks+1, channelFloor)
}

func (s *pgStore) FinishErasing(ctx context.Context, tenant string, then store.TenantState) error {
	return s.durably(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(mustFlush)
		b.Queue(s.sql(requireErasingSQL), tenant)
		s.queueEraseActivity(b, tenant) // Some may have been added since the last pass.
		b.Queue(s.sql(`DELETE FROM @schema@.rules WHERE kind = 'tenant' AND subject = $1::text`), tenant)
		b.Queue(s.sql(setTenantStateSQL), tenant, []string{string(store.Erasing)}, string(then), auditFields(nil))
		s.queueSkipTicks(b, 0)
	})
}
