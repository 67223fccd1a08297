package writegate

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/txguard"
)

// maxSystemStarts bounds the turns that StartIn adds to one commit.
const maxSystemStarts = 1_000_000

var errNoServiceTick = errors.New("SystemStep works only in a tick of TurnSpec.Schedule, not in its children or in a turn that was started in another way")

// SystemStep is TxStep in system mode: it is audited first, runs as the owner role, and
// sees all tenants. It works only in a tick of TurnSpec.Schedule, and parks any other turn.
func SystemStep[R any](ctx context.Context, t *Turn, name string, fn func(context.Context, DB) (R, error)) (R, error) {
	return stepResult(func(into *R) error {
		return t.run.TxStep(ctx, name, into, func(ctx context.Context, record func(any) (*store.StepRecord, error)) error {
			tx, err := t.beginSystem(ctx, name)
			if err != nil {
				return err
			}
			defer t.gate.turns.Wake()
			return t.transactIn(ctx, tx, func(ctx context.Context, db DB) (*store.StepRecord, error) {
				var result R
				if err := t.gate.allowStartIn(ctx, db, func() (err error) {
					result, err = fn(ctx, db)
					return err
				}); err != nil {
					return nil, err
				}
				return record(&result)
			})
		})
	})
}

func (t *Turn) beginSystem(ctx context.Context, step string) (store.Tx, error) {
	// The restricted role can rewrite a turn's row, so the proof is of what is running.
	definition, in := t.run.Origin()
	proved, err := t.gate.store.IsServiceTick(ctx, t.ID(), definition, in)
	if err != nil {
		return nil, err
	}
	if !proved || t.Tenant() != "" {
		return nil, t.run.Forbid(step, errNoServiceTick)
	}
	// On its own: the step may read everything and then roll back.
	if err := t.gate.auditSystem(ctx, t.ID(), map[string]string{"reason": "a tick of " + definition.Name, "step": t.Path(step)}); err != nil {
		return nil, err
	}
	return t.gate.store.BeginSystemStep(ctx, t.run.Fence())
}

// systemStarts are the turns that wait for the end of a transaction in system mode.
type systemStarts struct {
	mu sync.Mutex
	// tenants has those that may be unwritten, and is nil after the end.
	tenants map[string][]store.NewTurn
	count   int
	// all only counts the bytes.
	all pending
}

// allowStartIn runs code in system mode, and then writes the turns that it has started.
func (g *Gate) allowStartIn(ctx context.Context, db DB, code func() error) error {
	tx, starts := store.TxOf(db), &systemStarts{tenants: map[string][]store.NewTurn{}}
	g.systemStarts.Store(tx, starts)
	defer g.systemStarts.Delete(tx)
	if err := code(); err != nil {
		return err
	}
	starts.mu.Lock()
	defer starts.mu.Unlock()
	turns := starts.tenants
	if starts.tenants = nil; len(turns) == 0 {
		return nil
	}
	return g.store.StartTurnsAcross(ctx, tx, turns)
}

// StartIn adds a turn of any tenant to the commit of a SystemStep or of Gate.System,
// whose DB it takes, and returns the turn's id. Only a StartKey or a savepoint costs a round
// trip, for which the transaction must have no rows open.
func (tt *TurnType[In, Out]) StartIn(ctx context.Context, db DB, tenant string, in In, o StartOptions) (id string, err error) {
	tx, inSavepoint := openTx(db)
	found, ok := tt.gate.systemStarts.Load(tx)
	if !ok {
		return "", misuse("StartIn works only in system mode, with the DB of a SystemStep or of Gate.System")
	}
	row, err := tt.row(ctx, in, o)
	if err := cmp.Or(checkOptionalTenant(tenant), err); err != nil {
		return "", err
	}
	tenant, starts := store.StoredTenant(tenant), found.(*systemStarts)
	starts.mu.Lock()
	defer starts.mu.Unlock()
	if err := starts.admit(row, tt.gate.config.MaxCommitBytes); err != nil {
		return "", err
	}
	// One in a savepoint is written at once too, and so rolls back with it.
	if row.StartKey == "" && !inSavepoint {
		starts.tenants[tenant] = append(starts.tenants[tenant], row)
		return row.ID, nil
	}
	var earlier []store.NewTurn
	if len(starts.tenants[tenant]) > 0 && (!inSavepoint || row.OrderKey != "") {
		// As in Start, they go along to stay the older ones. A savepoint may take them back.
		earlier = repeatable(starts.tenants[tenant])
		starts.tenants[tenant] = earlier
	}
	id, err = tt.gate.store.StartTurns(ctx, tx, tenant, append(earlier, row))
	if err == nil && !inSavepoint {
		delete(starts.tenants, tenant)
	}
	return id, err
}

func (s *systemStarts) admit(row store.NewTurn, maxBytes int64) error {
	if s.tenants == nil {
		return txguard.ErrEnded
	}
	if s.count++; s.count > maxSystemStarts {
		return misuse("StartIn may add at most 1,000,000 turns to one commit")
	}
	return s.all.addBytes(row.Input, maxBytes)
}

// openTx returns nil if there is no transaction.
func openTx(d DB) (tx store.Tx, inSavepoint bool) {
	if plain, ok := d.(db); ok {
		return store.TxOf(plain), false
	}
	a, err := attemptOf(d, "StartIn")
	if err != nil {
		return nil, false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.tx, a.depth > 0
}
