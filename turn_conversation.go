package writegate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
)

// Deliver gives a message to the unfinished turn of that key, or starts one with the message
// as its input, and returns that turn's id. It takes the Call or DB of an action or a TxStep,
// and shares the fate of that attempt and savepoint. The key is one line of 1 to 255 bytes,
// and belongs to the tenant and the turn's name, whatever the version.
//
// When a turn has ended, its oldest unread message starts the next. Past 1,000 unread ones
// Deliver fails with resource_busy. After any other error the action fails too.
func (tt *TurnType[In, Out]) Deliver(ctx context.Context, db DB, key string, in In) (id string, err error) {
	var full error
	err = writeInTenant(db, "Deliver", func(tx store.Tx, tenant string) error {
		row, err := tt.row(ctx, in, StartOptions{})
		if err := cmp.Or(checkConversationKey(key), err); err != nil {
			return err
		}
		if id, err = tt.gate.store.Deliver(ctx, tx, tenant, key, row); errors.Is(err, store.ErrInboxFull) {
			full, err = fail(CodeResourceBusy, err).after(time.Second), nil
		}
		return err
	})
	if err = cmp.Or(err, full); err != nil {
		return "", err
	}
	return id, db.(*Call).attempt.wakeTurns()
}

// Current returns the id of the key's turn in the tenant of db, unless there is none or it
// has finished, failed or been cancelled. It only reads, and authorizes nothing.
func (tt *TurnType[In, Out]) Current(ctx context.Context, db DB, key string) (id string, ok bool, err error) {
	if err := checkConversationKey(key); err != nil {
		return "", false, err
	}
	read := func(ctx context.Context, db DB) (err error) {
		id, err = tt.gate.store.CurrentTurn(ctx, store.TxOf(db), tt.definition.Name, key)
		return err
	}
	if c, isCall := db.(*Call); isCall {
		err = c.Read(ctx, read)
	} else {
		err = read(ctx, db)
	}
	return id, id != "", err
}

func checkConversationKey(key string) error {
	if err := checkName("key", key, input.MaxName); err != nil {
		return classify(err)
	}
	return nil
}

// Receive is a step that takes the next message of a turn that Deliver started, in the order
// of their commits and once. It waits as Await does, and ok is false if the timeout passed
// first. A timeout of zero never passes, and a negative one only looks. A message that does
// not decode into V stays unread, and parks the turn.
func Receive[V any](_ context.Context, t *Turn, name string, timeout time.Duration) (V, bool, error) {
	var ok bool
	value, err := stepResult(func(into *V) (err error) {
		ok, err = t.run.Receive(name, timeout, into, func() any { return new(V) })
		return err
	})
	return value, ok, err
}
