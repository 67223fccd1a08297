package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// realDue is due_at without a priority's head start.
var realDue = fmt.Sprintf(`due_at + iif(lane = 'timer', 0, coalesce(priority, 0) * %d)`, store.HeadStart.Microseconds())

// turnsWhere names only the conditions that are set, so that their indexes apply.
func turnsWhere(f store.TurnFilter) (where string, args []any) {
	where = ` from writegate_turns left join writegate_turn_links l on l.turn = id where true`
	for _, field := range [][2]string{{"id", f.ID}, {"tenant", f.Tenant}, {"name", f.Name}, {"parent", f.Parent}} {
		if field[1] != "" {
			where, args = where+` and `+field[0]+` = ?`, append(args, field[1])
		}
	}
	if len(f.States) > 0 {
		where += ` and state in (` + f.StateList() + `)`
	}
	return where, args
}

func (s *sqliteStore) ListTurns(ctx context.Context, f store.TurnFilter, p store.TurnPage) (list []store.Turn, err error) {
	values, record, order := `'', ''`, `''`, ` desc`
	if f.ID != "" {
		values, record = `input, writegate_turns.result`, `l.result`
	}
	if p.OldestFirst {
		order = ``
	}
	where, args := turnsWhere(f)
	query := `select tenant, id, seq, name, abs(version), coalesce(start_key, ''), coalesce(order_key, ''), state, reason,
		writegate_turns.step, writegate_turns.error, ` + values + `, runs, failures, crashes, coalesce(priority, 0), coalesce(conversation, ''), coalesce(parent, ''),
		iif(version < 0, ending, ''), coalesce(l.step, ''), coalesce(l.error, ''), coalesce(` + record + `, ''), coalesce(claim, '') glob '-*',
		created_at, iif(lane is null, null, ` + realDue + `), finished_at, ended_at` + where + ` and seq > ? and seq < ? order by seq` + order + ` limit ?`
	err = s.data.read(ctx, func(c *conn) error {
		return c.each(query, append(args, p.After, p.Before, p.Limit), func(rows *sql.Rows) error {
			var t store.Turn
			var created, due, finished, ended sql.NullInt64
			err := rows.Scan(append(t.Fields(), &created, &due, &finished, &ended)...)
			t.CreatedAt, t.DueAt, t.FinishedAt, t.Ending.At = instant(created), instant(due), instant(finished), instant(ended)
			list = append(list, t)
			return err
		})
	})
	return list, err
}

func (s *sqliteStore) CountTurns(ctx context.Context, f store.TurnFilter) (counts []store.TurnCount, err error) {
	where, args := turnsWhere(f)
	query := `select state, count(*), min(` + realDue + `) filter (where lane in ('ready', 'timer'))` + where + ` group by state`
	err = s.data.read(ctx, func(c *conn) error {
		return c.each(query, args, func(rows *sql.Rows) error {
			var n store.TurnCount
			var due sql.NullInt64
			err := rows.Scan(&n.State, &n.Count, &due)
			if due.Valid {
				n.Overdue = max(time.Since(instant(due)), 0)
			}
			counts = append(counts, n)
			return err
		})
	})
	return counts, err
}

func (s *sqliteStore) ListUnread(ctx context.Context, t store.Turn) (times []time.Time, err error) {
	const query = `select m.created_at from writegate_conversations c cross join writegate_conversation_messages m using (tenant, name, key)
		where c.turn = ? and tenant = ? order by m.seq`
	err = s.data.read(ctx, func(c *conn) error {
		return c.each(query, []any{t.ID, t.Tenant}, func(rows *sql.Rows) error {
			var at sql.NullInt64
			err := rows.Scan(&at)
			times = append(times, instant(at))
			return err
		})
	})
	return times, err
}
