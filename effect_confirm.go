package writegate

import (
	"cmp"
	"context"
	"errors"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/turn"
)

// ConfirmEffect records that the effect with that Attempt.Key or ShortKey has arrived, also
// while its Send is running, and has Perform return result. The first settlement stands, a
// repeat is harmless, and an unknown key is not_found. A result that the turn cannot decode
// stops it until another is confirmed. It authorizes nothing, so verify the callback first.
func (g *Gate) ConfirmEffect(ctx context.Context, tenant, key string, result any) error {
	if err := g.confirm(ctx, nil, tenant, key, result); err != nil {
		return err
	}
	g.turns.Wake()
	return nil
}

// ConfirmEffect is Gate.ConfirmEffect in the action's tenant and transaction.
func (c *Call) ConfirmEffect(ctx context.Context, key string, result any) error {
	a := c.attempt
	tx := a.open()
	if tx == nil || a.readOnly {
		return misuse("ConfirmEffect needs an open transaction that can write")
	}
	if err := c.gate.confirm(ctx, tx, c.Tenant(), key, result); err != nil {
		return err
	}
	return a.wakeTurns()
}

var errNoEffect = errors.New("the tenant has no effect with that key")

func (g *Gate) confirm(ctx context.Context, tx store.Tx, tenant, key string, result any) error {
	data, err := turn.Encode(result)
	if err != nil {
		err = misuse("the result of a confirmed effect %v", err)
	}
	if err := cmp.Or(checkOptionalTenant(tenant), err); err != nil {
		return err
	}
	key, ok := turn.ParseKey(key)
	if ok {
		err = g.store.ConfirmEffect(ctx, tx, store.StoredTenant(tenant), key, data)
	}
	if !ok || errors.Is(err, store.ErrNoTurn) {
		return fail(CodeNotFound, errNoEffect)
	}
	return coded(err)
}
