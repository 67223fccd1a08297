package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"net/netip"
	"time"

	"github.com/writegate/writegate/internal/store"
)

func (s *sqliteStore) SetRule(ctx context.Context, r store.Rule) error {
	return s.control.writeDurably(ctx, func(c *conn) error { return setRule(c, r) })
}

func setRule(c *conn, r store.Rule) error {
	var first, last []byte
	if r.Kind == store.NetworkBlock {
		prefix, err := netip.ParsePrefix(r.Subject)
		if err != nil {
			return because(store.ErrRejected, err)
		}
		first, last = addressRange(prefix)
	}
	until := sql.NullInt64{Int64: r.Until.UnixMicro(), Valid: !r.Until.IsZero()}
	return c.exec(`
		replace into writegate_rules (kind, subject, reason, allow_owners, first_address, last_address, expires_at)
		values (?, ?, ?, ?, ?, ?, ?)`, r.Kind, r.Subject, r.Reason, r.AllowOwners, first, last, until)
}

const deleteRule = `delete from writegate_rules where kind = ? and subject = ?`

func (s *sqliteStore) ClearRule(ctx context.Context, kind store.RuleKind, subject string) error {
	return s.control.writeDurably(ctx, func(c *conn) error { return c.exec(deleteRule, kind, subject) })
}

func (s *sqliteStore) FindRule(ctx context.Context, kind store.RuleKind, subject string) (rule *store.Rule, err error) {
	err = s.control.read(ctx, func(c *conn) (err error) {
		rule, err = findRule(c, kind, subject)
		return err
	})
	return rule, err
}

func (s *sqliteStore) ReplaceRule(ctx context.Context, found, next *store.Rule) (replaced bool, err error) {
	named := cmp.Or(found, next)
	err = s.control.writeDurably(ctx, func(c *conn) error {
		current, err := findRule(c, named.Kind, named.Subject)
		switch replaced = store.SameRule(current, found); {
		case err != nil || !replaced:
			return err
		case next == nil:
			return c.exec(deleteRule, named.Kind, named.Subject)
		}
		return setRule(c, *next)
	})
	return replaced, err
}

// selectRules selects those in force at ?1.
const selectRules = `
	select kind, subject, reason, allow_owners, expires_at from writegate_rules
	where coalesce(expires_at > ?1, true) and `

// callerRules is a union so that each part uses its index.
func callerRules(c *conn, actor store.Actor, address netip.Addr) ([]store.Rule, error) {
	const query = selectRules + `kind = 'maintenance'
		union all` + selectRules + `kind = 'actor' and subject = ?2
		union all` + selectRules + `first_address <= ?3 and last_address >= ?3`
	return findRules(c, query, actor.Subject(), addressKey(address.Unmap()))
}

// tenantBlock puts a block before a freeze, which invites a retry.
func tenantBlock(c *conn, tenant string) (*store.Rule, error) {
	return firstRule(c, `kind in ('tenant', 'frozen') and subject = ?2 order by kind desc`, tenant)
}

func findRule(c *conn, kind store.RuleKind, subject string) (*store.Rule, error) {
	return firstRule(c, `kind = ?2 and subject = ?3`, kind, subject)
}

func firstRule(c *conn, where string, args ...any) (*store.Rule, error) {
	rules, err := findRules(c, selectRules+where, args...)
	if err != nil || len(rules) == 0 {
		return nil, err
	}
	return &rules[0], nil
}

func findRules(c *conn, query string, args ...any) (rules []store.Rule, err error) {
	err = c.each(query, append([]any{c.now}, args...), func(rows *sql.Rows) error {
		var r store.Rule
		var until sql.NullInt64
		if err := rows.Scan(&r.Kind, &r.Subject, &r.Reason, &r.AllowOwners, &until); err != nil {
			return err
		}
		if until.Valid {
			r.Until = time.UnixMicro(until.Int64).UTC()
		}
		rules = append(rules, r)
		return nil
	})
	return rules, err
}

// addressKey sorts as addresses do. It starts with the length, so that no range
// spans both families, and an unknown address lies in none.
func addressKey(a netip.Addr) []byte {
	return append([]byte{byte(a.BitLen())}, a.AsSlice()...) //nolint:gosec // At most 128.
}

func addressRange(p netip.Prefix) (first, last []byte) {
	first, last = addressKey(p.Masked().Addr()), addressKey(p.Addr())
	for bit := p.Bits(); bit < p.Addr().BitLen(); bit++ {
		last[1+bit/8] |= 0x80 >> (bit % 8)
	}
	return first, last
}
