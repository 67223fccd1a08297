package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	modernc "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/writegate/writegate/internal/store"
)

// tenantRows implements store.TenantLoad, of which a reader has only store.TenantRows. In
// a condition the tenant is ?1.
type tenantRows struct {
	store  *sqliteStore
	conn   *conn
	tenant string
	// state is the tenant's as the transaction began.
	state store.TenantState
}

func (s *sqliteStore) ReadTenant(ctx context.Context, tenant string, fn func(store.TenantRows) error) error {
	return s.readOnly.run(ctx, "", func(c *conn) error {
		state, err := tenantState(c, tenant)
		if err != nil {
			return err
		}
		return fn(&tenantRows{s, c, tenant, state})
	})
}

// Facts reads the control file after the snapshot has begun, so no token of a write in it is greater.
func (r *tenantRows) Facts(ctx context.Context) (f store.TenantFacts, err error) {
	f.State = r.state
	if _, err := r.conn.get(`select channel_floor from writegate_relay`, nil, &f.ChannelFloor); err != nil {
		return f, err
	}
	err = r.store.control.read(ctx, func(c *conn) (err error) {
		if f.Block, err = tenantBlock(c, r.tenant); err != nil {
			return err
		}
		if f.Block != nil && f.Block.Kind == store.Freeze {
			f.Block = nil
		}
		_, err = c.get(`select max(token, ?) from writegate_fence`, []any{c.now}, &f.TokenFloor)
		return err
	})
	return f, err
}

func (r *tenantRows) Any(_ context.Context, from, where string) (bool, error) {
	return r.conn.get(`select 1 from `+from+` where `+where+` limit 1`, []any{r.tenant}, new(int))
}

func (r *tenantRows) Each(_ context.Context, t store.Table, fn func([]any) error) error {
	// The plus hides a column's declared type, by which the driver would turn text into a time.
	query := `select ` + columnList("+", t.Columns) + ` from ` + t.From + ` where ` + t.Moving()
	if t.Order != "" {
		query += ` order by ` + t.Order
	}
	row, places := make([]any, len(t.Columns)), make([]any, len(t.Columns))
	for i := range row {
		places[i] = &row[i]
	}
	return r.conn.each(query, []any{r.tenant}, func(rows *sql.Rows) error {
		if err := rows.Scan(places...); err != nil {
			return err
		}
		return fn(row)
	})
}

// deferForeignKeys lasts until the transaction ends.
const deferForeignKeys = `pragma defer_foreign_keys = on`

func (s *sqliteStore) LoadTenant(ctx context.Context, tenant string, fn func(store.TenantLoad) error) error {
	c, err := s.data.writer.begin(ctx, syncFull, true)
	if err != nil {
		return err
	}
	defer s.data.writer.put(c)
	state, err := tenantState(c, tenant)
	if err != nil {
		return classify(err)
	}
	c.tenant = tenant
	// The row tells the application's triggers what is going on. Nobody else sees it.
	if err := cmp.Or(c.script(deferForeignKeys), c.exec(`insert or ignore into writegate_frozen values (?, ?)`, tenant, store.Frozen)); err != nil {
		return classify(err)
	}
	return classify(fn(&tenantRows{s, c, tenant, state}))
}

func (r *tenantRows) Load(_ context.Context, t store.Table, next func() ([]any, error)) error {
	if t.Into == quote(effectsTable) {
		if err := r.conn.exec(`delete from `+t.From+` where `+t.Where, r.tenant); err != nil {
			return err
		}
	}
	// A table's own ON CONFLICT REPLACE would delete another tenant's row. Elsewhere "or abort"
	// is left out, since it also overrides the clauses in triggers.
	var verb string
	if _, err := r.conn.get(`select iif(max(sql like '%conflict%'), 'insert or abort', 'insert') from sqlite_schema where type = 'table' and name = ?`,
		[]any{t.Name}, &verb); err != nil {
		return err
	}
	insert := verb + ` into ` + t.Into + ` (` + columnList("", t.Columns) + `) values (?` + strings.Repeat(", ?", len(t.Columns)-1) + `)`
	for {
		row, err := next()
		if row == nil || err != nil {
			return err
		}
		if err := r.conn.exec(insert, row...); err != nil {
			if e, ok := errors.AsType[*modernc.Error](err); ok && (e.Code() == sqlite3.SQLITE_CONSTRAINT_UNIQUE || e.Code() == sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY) {
				return because(store.ErrCollision, err)
			}
			return classify(err)
		}
	}
}

// Place has nothing to do: the rows are in their tables, and SQLite raises its own sequences.
func (r *tenantRows) Place(context.Context, []store.TableGroup) error { return nil }

// Commit writes the control file first, so that no crash leaves the tenant here with lower tokens or without its block.
func (r *tenantRows) Commit(ctx context.Context, f store.TenantFacts, row store.Audit) error {
	c, s := r.conn, r.store
	c.now = time.Now().UnixMicro()
	if err := cmp.Or(
		c.exec(`replace into writegate_audit_imports select tenant, max(id), min(created_at), ?2 from writegate_audit where tenant = ?1 group by tenant`, r.tenant, c.now),
		c.exec(`delete from writegate_frozen where tenant = ? and ?`, r.tenant, r.state == store.Active),
		insertAudit(c, store.NoTenant, row), skipTicks(c, f.ChannelFloor),
		s.control.writeDurably(ctx, func(c *conn) error { return c.exec(`update writegate_fence set token = max(token, ?)`, f.TokenFloor) }),
	); err != nil {
		return err
	}
	if f.Block == nil {
		return commitLoad(c)
	}
	before, err := r.Facts(ctx)
	if err != nil {
		return err
	}
	if err := s.SetRule(ctx, *f.Block); err != nil {
		return err
	}
	if err = commitLoad(c); !errors.Is(err, store.ErrRejected) {
		return err
	}
	if ctx = context.WithoutCancel(ctx); before.Block != nil {
		return errors.Join(err, s.SetRule(ctx, *before.Block))
	}
	return errors.Join(err, s.ClearRule(ctx, store.TenantBlock, r.tenant))
}

func commitLoad(c *conn) error {
	err := classify(c.commit())
	if errors.Is(err, store.ErrRejected) {
		return fmt.Errorf("a row refers to one that this database lacks: %w", err)
	}
	return err
}

// skipTicks leaves every process too far behind to know what has changed, so each drops its cached values.
func skipTicks(c *conn, channelFloor int64) error {
	return c.exec(`update writegate_relay set tick = tick + ?, channel_floor = max(channel_floor, ?)`, store.KeptTicks+1, channelFloor)
}

// eraseBatch bounds how long erasing keeps other writers waiting.
const eraseBatch = 2000

// whileErasing keeps a slow eraser from deleting the rows of the name's next owner.
func (s *sqliteStore) whileErasing(ctx context.Context, mode syncMode, tenant string, fn func(*conn) error) error {
	return s.data.writer.run(ctx, mode, func(c *conn) error {
		if state, err := tenantState(c, tenant); err != nil || state != store.Erasing {
			return cmp.Or(err, errors.New("sqlite: the tenant is no longer being erased"))
		}
		c.tenant = tenant
		return fn(c)
	})
}

// EraseRows does not wait for the disk, since FinishErasing does.
func (s *sqliteStore) EraseRows(ctx context.Context, tenant string, g store.TableGroup) ([]int64, error) {
	counts := make([]int64, len(g.Tables))
	// A condition that goes through other tables is longer than theirs, and needs their rows.
	order := make([]int, len(g.Tables))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return len(g.Tables[b].Where) - len(g.Tables[a].Where) })
	return counts, s.whileErasing(ctx, syncNormal, tenant, func(c *conn) (err error) {
		if first := g.Tables[0]; g.Cyclic {
			err = c.script(deferForeignKeys)
		} else if first.Gate && first.Name == "channels" {
			// The name's next owner must get no position a second time.
			err = c.exec(`update writegate_relay set channel_floor = max(channel_floor, coalesce((select max(head) from writegate_channels where tenant = ?), 0))`, tenant)
		} else if first.Gate && first.Name == "activity" {
			err = eraseActivity(c, tenant)
		}
		for _, i := range order {
			t, where := g.Tables[i], g.Tables[i].Where
			if !g.Cyclic {
				where = fmt.Sprintf(`(%s) in (select %[1]s from %s where %s limit %d)`, t.Key, t.From, t.Where, eraseBatch)
			}
			if err == nil {
				counts[i], err = c.change(`delete from `+t.From+` where `+where, tenant)
			}
		}
		return err
	})
}

func (s *sqliteStore) FinishErasing(ctx context.Context, tenant string, then store.TenantState) error {
	return s.whileErasing(ctx, syncFull, tenant, func(c *conn) error {
		if err := s.control.writeDurably(ctx, func(c *conn) error {
			tables, err := gatherTexts(c, tenantColumnTables)
			for _, table := range tables {
				err = cmp.Or(err, c.exec(`delete from `+quote(table)+` where tenant = ?`, tenant))
			}
			return cmp.Or(err, c.exec(`delete from writegate_rules where kind = 'tenant' and subject = ?`, tenant))
		}); err != nil {
			return err
		}
		return cmp.Or(eraseActivity(c, tenant), skipTicks(c, 0), s.putState(ctx, c, tenant, then))
	})
}
