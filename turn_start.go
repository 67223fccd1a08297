package writegate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/jsonvalue"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/turn"
)

// maxStarts bounds the turns of one commit.
const maxStarts = 10_000

// StartOptions are the optional parts of a start. A key is one line of at most 255 bytes.
type StartOptions struct {
	// StartKey makes starting idempotent: while the tenant has a turn of this name
	// and key, its id is returned, and the new input is ignored.
	StartKey string
	// OrderKey has the tenant's turns that share it run one at a time, oldest first.
	// A turn holds up the later ones until it is done, failed or cancelled.
	OrderKey string
	// At is the earliest time to run.
	At time.Time
	// Priority has the turn go before the tenant's ready turns of a lower one, each time that
	// it is ready. It overtakes no order key and no other tenant. From -10,000 to 10,000.
	Priority int
	// Renew starts a new turn if that of the StartKey has failed or was cancelled. Otherwise
	// that turn's id is returned, and a warning logged.
	Renew bool
}

// Start adds a turn to the commit of an action or a TxStep, whose Call or DB it
// takes, and returns the turn's id. The turn belongs to that commit's tenant, and
// is discarded if the attempt or the savepoint around this call rolls back. If
// Start fails, so does the action. Only a StartKey costs a round trip.
func (tt *TurnType[In, Out]) Start(ctx context.Context, db DB, in In, o StartOptions) (id string, err error) {
	a, err := attemptOf(db, "Start")
	if err != nil {
		return "", err
	}
	row, rowErr := tt.row(ctx, in, o)
	var p pending
	if err := a.change(func() error {
		if err := cmp.Or(rowErr, a.mayStart(o), a.pending.addBytes(row.Input, tt.gate.config.MaxCommitBytes)); err != nil {
			return err
		}
		a.pending.turns = append(a.pending.turns, row)
		if p = a.pending; o.StartKey != "" {
			a.pending.written, a.pending.writtenIn = len(p.turns), a.pending.tenant
		}
		return p.checkTenant()
	}); err != nil {
		return "", err
	}
	if o.StartKey == "" {
		return row.ID, nil
	}
	// The earlier turns go along, so that they stay the older ones.
	id, err = tt.gate.store.StartTurns(ctx, store.TxOf(db), store.StoredTenant(db.(*Call).Tenant()), repeatable(p.turns[p.written:]))
	return id, a.change(func() error { return err })
}

// repeatable makes its own id the start key of each turn that has none.
func repeatable(turns []store.NewTurn) []store.NewTurn {
	turns = slices.Clone(turns)
	for i, t := range turns {
		turns[i].StartKey = cmp.Or(t.StartKey, t.ID)
	}
	return turns
}

func attemptOf(db DB, verb string) (*attempt, error) {
	if c, ok := db.(*Call); ok && c != nil && c.attempt != nil {
		return c.attempt, nil
	}
	return nil, misuse("%s works only in Before, Execute, BeforeCommit and a TxStep", verb)
}

// writeInTenant runs a write in the transaction and the stored tenant of an action or a
// TxStep. If it fails, so does the action.
func writeInTenant(db DB, verb string, write func(tx store.Tx, tenant string) error) error {
	a, err := attemptOf(db, verb)
	if err != nil {
		return err
	}
	if tx := a.open(); tx == nil || a.readOnly {
		err = misuse("%s needs an open transaction that can write", verb)
	} else {
		err = write(tx, store.StoredTenant(db.(*Call).Tenant()))
	}
	return a.change(func() error {
		a.pending.tenantUsedBy = verb
		return err
	})
}

func (a *attempt) mayStart(o StartOptions) error {
	switch {
	case a.readOnly:
		return misuse("a read-only action cannot start turns")
	case len(a.pending.turns) >= maxStarts:
		return misuse("one commit may start at most 10,000 turns")
	case o.StartKey != "" && a.tx == nil:
		return misuse("a StartKey needs the action's transaction; without one, use StartAlone")
	}
	return nil
}

// StartAlone stores a turn in a commit of its own, and returns its id. The tenant
// is empty for a turn that belongs to none. After an error the turn may exist
// nevertheless, so give a StartKey if you will try again.
func (tt *TurnType[In, Out]) StartAlone(ctx context.Context, tenant string, in In, o StartOptions) (id string, err error) {
	row, err := tt.row(ctx, in, o)
	if err := cmp.Or(checkOptionalTenant(tenant), err); err != nil {
		return "", err
	}
	if id, err = tt.gate.turns.Start(ctx, store.StoredTenant(tenant), row); err != nil {
		return "", coded(err)
	}
	return id, nil
}

func (tt *TurnType[In, Out]) row(ctx context.Context, in In, o StartOptions) (row store.NewTurn, err error) {
	row = store.NewTurn{
		Definition: tt.definition, ID: uuid.NewString(), StartKey: o.StartKey, OrderKey: o.OrderKey, Keep: tt.keep,
		Trace: tt.gate.tracer.Carry(ctx), Priority: o.Priority, HasOnAbort: tt.hasOnAbort,
	}
	if o.StartKey != "" {
		row.Renew, row.OnDead = o.Renew, func(id string) {
			tt.gate.log.WarnContext(ctx, "writegate: a StartKey returned a turn that has failed or was cancelled; set Renew to start anew",
				"turn", tt.definition.Name, "id", id)
		}
	}
	if o.Priority < -store.MaxPriority || o.Priority > store.MaxPriority {
		return row, classify(Invalid("priority", "must be from -10,000 to 10,000"))
	}
	if !o.At.IsZero() {
		row.Delay = max(time.Until(o.At), 0)
	}
	if err := cmp.Or(checkOptionalName("start_key", o.StartKey), checkOptionalName("order_key", o.OrderKey)); err != nil {
		return row, err
	}
	if row.Input, err = turn.Encode(&in); err == nil {
		err = turn.Decode(row.Input, new(In))
	}
	if err != nil {
		return row, misuse("the input of turn %q %v", row.Name, err)
	}
	// DefineTurn has named all that a plain type loses.
	if !jsonvalue.IsPlain[In]() {
		tt.losses.Warn(tt.gate.log, &in, jsonvalue.Lost(&in, row.Input), "turn", row.Name)
	}
	return row, nil
}

func checkOptionalName(field, name string) error {
	if err := checkName(field, name, input.MaxName); err != nil && name != "" {
		return classify(err)
	}
	return nil
}

// SignalTurn gives a value to the turn's Await of that name, which may come later.
// The first signal of a name stands, and repeating it is harmless. One with
// another value, or after the timeout or the turn's end, fails with ErrTurnState.
// It authorizes nothing.
func (g *Gate) SignalTurn(ctx context.Context, tenant, id, name string, value any) error {
	if err := g.signal(ctx, nil, tenant, id, name, value); err != nil {
		return err
	}
	g.turns.Wake()
	return nil
}

// SignalTurn is Gate.SignalTurn in the action's tenant and transaction, so that
// an approval commits together with its audit row.
func (c *Call) SignalTurn(ctx context.Context, id, name string, value any) error {
	a := c.attempt
	tx := a.open()
	if tx == nil || a.readOnly {
		return misuse("SignalTurn needs an open transaction that can write")
	}
	if err := c.gate.signal(ctx, tx, c.Tenant(), id, name, value); err != nil {
		return err
	}
	return a.wakeTurns()
}

// wakeTurns has the node look for turns after the commit.
func (a *attempt) wakeTurns() error {
	return a.change(func() error {
		a.pending.signalled = true
		return nil
	})
}

func (g *Gate) signal(ctx context.Context, tx store.Tx, tenant, id, name string, value any) error {
	id, err := turn.ParseID(id)
	if err := cmp.Or(checkOptionalTenant(tenant), coded(err)); err != nil {
		return err
	}
	if err := turn.CheckName(name); err != nil {
		return classify(Invalid("signal", err.Error()))
	}
	data, err := turn.Encode(value)
	if err != nil {
		return misuse("the value of signal %q %v", name, err)
	}
	return coded(g.store.SignalTurn(ctx, tx, store.Signal{Tenant: store.StoredTenant(tenant), Turn: id, Name: name, Data: data}))
}
