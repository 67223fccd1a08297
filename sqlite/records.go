package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// storedResult is the completed record of an idempotency key.
type storedResult struct {
	// live is true within the replay period.
	found, live  bool
	claim        string
	hash, result []byte
}

func findResult(c *conn, claim store.Claim) (r storedResult, err error) {
	r.found, err = c.get(`select expires_at > ?, claim, hash, result from writegate_results where tenant = ? and key = ?`,
		[]any{c.now, claim.Tenant, claim.Reservation.Key}, &r.live, &r.claim, &r.hash, &r.result)
	return r, err
}

func (s *sqliteStore) readResult(ctx context.Context, claim store.Claim) (r storedResult, err error) {
	err = s.data.read(ctx, func(c *conn) (err error) {
		r, err = findResult(c, claim)
		return err
	})
	return r, err
}

// insertRecords adds the gate's rows to an action's transaction.
func insertRecords(c *conn, claim store.Claim, r store.Records) error {
	if claim.Reservation != nil {
		if err := insertResult(c, claim, r.Result); err != nil {
			return err
		}
	}
	if r.Audit != nil {
		if err := insertAudit(c, r.Tenant, *r.Audit); err != nil {
			return err
		}
	}
	for _, e := range r.Events {
		err := c.exec(`insert into writegate_outbox (public_id, tenant, channel, name, data, trace, created_at) values (?, ?, ?, ?, ?, ?, ?)`,
			e.ID, r.Tenant, e.Channel, e.Name, e.Data, e.Trace, c.now)
		if err != nil {
			return err
		}
	}
	return nil
}

// insertResult is the last word on "once": whatever the control file has lost,
// the unique key admits no second result within the replay period.
func insertResult(c *conn, claim store.Claim, result []byte) error {
	r := claim.Reservation
	n, err := c.change(`
		insert into writegate_results (tenant, key, hash, claim, result, expires_at) values (?1, ?2, ?3, ?4, ?5, ?6)
		on conflict (tenant, key) do update set hash = ?3, claim = ?4, result = ?5, expires_at = ?6 where expires_at <= ?7`,
		claim.Tenant, r.Key, r.Hashes[0], claim.ID, result, c.after(r.Keep), c.now)
	if err == nil && n == 0 {
		return store.ErrOwnershipLost
	}
	return err
}

const auditColumns = `created_at, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash`

func insertAudit(c *conn, tenant string, a store.Audit) error {
	return c.exec(`insert into writegate_audit (tenant, `+auditColumns+`) values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		tenant, c.now, a.RequestID, a.Action, a.Actor.Kind, a.Actor.ID, a.ResourceType, a.ResourceID,
		a.Outcome, a.Code, a.Changes, a.AddressHash)
}

// AppendAudit queues behind the running actions, like any other write.
func (s *sqliteStore) AppendAudit(ctx context.Context, tenant string, row store.Audit) error {
	err := s.writeUnfrozen(ctx, nil, tenant, func(c *conn) error { return insertAudit(c, tenant, row) })
	if errors.Is(err, store.ErrFrozen) {
		return nil
	}
	return err
}

func (s *sqliteStore) ListAudit(ctx context.Context, tenant string, before int64, limit int) ([]store.Audit, error) {
	const query = `select id, ` + auditColumns + ` from writegate_audit where tenant = ? and id < ? order by id desc limit ?`
	var page []store.Audit
	err := s.data.read(ctx, func(c *conn) error {
		return c.each(query, []any{tenant, before, limit}, func(rows *sql.Rows) error {
			var a store.Audit
			var at int64
			err := rows.Scan(&a.ID, &at, &a.RequestID, &a.Action, &a.Actor.Kind, &a.Actor.ID, &a.ResourceType, &a.ResourceID,
				&a.Outcome, &a.Code, &a.Changes, &a.AddressHash)
			a.At = time.UnixMicro(at).UTC()
			page = append(page, a)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return page, nil
}
