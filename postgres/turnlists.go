package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/writegate/writegate/internal/store"
)

// turnsWhere names only the conditions that are set, so that their indexes apply.
// Its parameters follow the given ones.
func turnsWhere(f store.TurnFilter, args ...any) (string, []any) {
	where := ` FROM @schema@.turns WHERE true`
	if f.ID == "" {
		where += ` AND seq > 0` // Admits the index by tenant.
	}
	for _, field := range [][3]string{{"id", "uuid", f.ID}, {"tenant", "text", f.Tenant}, {"name", "text", f.Name}} {
		if field[2] != "" {
			args = append(args, field[2])
			where += fmt.Sprintf(` AND %s = $%d::%s`, field[0], len(args), field[1])
		}
	}
	if f.Parent != "" {
		args = append(args, f.Parent, f.Tenant)
		where += fmt.Sprintf(` AND id = ANY (ARRAY(SELECT turn FROM @schema@.turn_links WHERE parent = $%d::uuid AND tenant = $%d::text))`, len(args)-1, len(args))
	}
	if len(f.States) > 0 {
		where += ` AND state IN (` + f.StateList() + `)`
	}
	return where, args
}

// selectTurns needs the owner only to look across tenants.
func selectTurns[T any](ctx context.Context, s *pgStore, f store.TurnFilter, query string, args []any, scan pgx.RowToFunc[T]) (list []T, err error) {
	err = s.readIn(ctx, f.Tenant, func(b *pgx.Batch) {
		b.Queue(s.sql(query), args...).Query(func(rows pgx.Rows) (err error) {
			list, err = pgx.CollectRows(rows, scan)
			return err
		})
	})
	return list, err
}

func (s *pgStore) ListTurns(ctx context.Context, f store.TurnFilter, p store.TurnPage) ([]store.Turn, error) {
	// The sum keeps a look-up by id away from the indexes on seq.
	values, record, seq, order := `input, t.result`, `l.result`, `seq + 0`, ` DESC`
	// Whoever waits for one turn acts on its end. A list is only a read.
	result := `(finished_at IS NOT NULL OR version < 0)`
	if f.ID == "" {
		values, record, seq, result = `'', ''`, `''`, `seq`, `false`
	}
	if p.OldestFirst {
		order = ``
	}
	where, args := turnsWhere(f, p.After, p.Before, p.Limit)
	query := `SELECT t.tenant, id::text, seq, name, abs(version), coalesce(start_key, ''), coalesce(order_key, ''), state, reason, t.step, t.error, ` + values + `,
		runs, failures, crashes, coalesce(priority, 0), coalesce(conversation, ''), coalesce(parent::text, ''),
		CASE WHEN version < 0 THEN ending ELSE '' END, coalesce(l.step, ''), coalesce(l.error, ''), coalesce(` + record + `, ''), stopping IS NOT NULL,
		created_at, CASE WHEN lane = 'timer' THEN due_at WHEN lane IS NOT NULL THEN due_at + @schema@.head_start(coalesce(priority, 0)) END, finished_at, ended_at,
		` + awaitStandbyIf(result) + `
		FROM (SELECT *` + where + ` AND ` + seq + ` > $1::bigint AND ` + seq + ` < $2::bigint ORDER BY ` + seq + order + ` LIMIT $3::bigint) t
		LEFT JOIN LATERAL (SELECT * FROM @schema@.turn_links WHERE turn = t.id AND tenant = t.tenant LIMIT 1) l ON true ORDER BY seq` + order
	return selectTurns(ctx, s, f, query, args, func(row pgx.CollectableRow) (t store.Turn, err error) {
		var created, due, finished, ended pgtype.Timestamptz
		err = row.Scan(append(t.Fields(), &created, &due, &finished, &ended, nil)...)
		t.CreatedAt, t.DueAt, t.FinishedAt, t.Ending.At = created.Time.UTC(), due.Time.UTC(), finished.Time.UTC(), ended.Time.UTC()
		return t, err
	})
}

func (s *pgStore) CountTurns(ctx context.Context, f store.TurnFilter) ([]store.TurnCount, error) {
	where, args := turnsWhere(f)
	query := `SELECT state, count(*), greatest(@schema@.in_micros(now() - min(CASE lane WHEN 'timer' THEN due_at WHEN 'ready' THEN due_at +
		@schema@.head_start(coalesce((SELECT priority FROM @schema@.turn_links l WHERE l.turn = turns.id AND l.tenant = turns.tenant), 0)) END)), 0)` + where + ` GROUP BY state`
	return selectTurns(ctx, s, f, query, args, func(row pgx.CollectableRow) (n store.TurnCount, err error) {
		var micros int64
		err = row.Scan(&n.State, &n.Count, &micros)
		n.Overdue = time.Duration(micros) * time.Microsecond
		return n, err
	})
}

func (s *pgStore) ListUnread(ctx context.Context, t store.Turn) ([]time.Time, error) {
	const query = `SELECT m.created_at FROM @schema@.conversations c JOIN @schema@.conversation_messages m USING (key, name, tenant)
		WHERE key = $1::text AND name = $2::text AND tenant = $3::text AND c.turn = $4::uuid ORDER BY m.number`
	return selectTurns(ctx, s, store.TurnFilter{Tenant: t.Tenant}, query, []any{t.Conversation, t.Name, t.Tenant, t.ID}, pgx.RowTo[time.Time])
}
