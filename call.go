package writegate

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/txguard"
)

// hold gives the stores their way to the transaction without exporting one.
type hold = store.Hold

// Call is one call of an action, as its callbacks see it. It knows as much as
// the stages so far have found: Parse sees the actor, but no tenant yet.
type Call struct {
	hold
	gate     *Gate
	progress *progress
	// attempt is nil outside stage 8.
	attempt *attempt

	action, requestID, locale string
	actor                     Actor
	session                   string
	tenant                    string
	resource                  Resource
	token                     int64
	// originTenant is the tenant whose own origin the call came from, or empty.
	originTenant string
}

// in returns the call as one attempt sees it.
func (c Call) in(a *attempt) *Call {
	c.hold, c.attempt = store.NewHold(a.tx), a
	return &c
}

// Actor returns the caller. Its ID is empty for an anonymous one.
func (c *Call) Actor() Actor { return c.actor }

// IsOwner reports whether the caller is one of Config.Owners.
func (c *Call) IsOwner() bool { return slices.Contains(c.gate.config.Owners, c.actor) }

// SessionID identifies the caller's session, or is empty. It is no secret.
func (c *Call) SessionID() string { return c.session }

// Tenant returns the tenant, or "" if there is none.
func (c *Call) Tenant() string {
	if c.attempt == nil {
		return c.tenant
	}
	c.attempt.mu.Lock()
	defer c.attempt.mu.Unlock()
	return c.attempt.pending.tenant
}

// Resource returns what the action writes.
func (c *Call) Resource() Resource {
	if c.attempt == nil {
		return c.resource
	}
	c.attempt.mu.Lock()
	defer c.attempt.mu.Unlock()
	return c.attempt.pending.resource
}

// SetResource names what the action writes, for an id that the write itself makes. That
// goes into the audit row, and is the default channel of the events emitted from here on.
// Key, lease and revision keep Spec.Resource. It works in Before, Execute and BeforeCommit,
// and is undone with its attempt or savepoint. If it fails, so does the action.
func (c *Call) SetResource(r Resource) error {
	a := c.attempt
	if a == nil {
		return misuse("SetResource works only in Before, Execute and BeforeCommit")
	}
	return a.change(func() error {
		err := r.check()
		if err == nil {
			a.pending.resource = r
		}
		return err
	})
}

// RequestID returns the call's id, which is in its log lines and audit row.
func (c *Call) RequestID() string { return c.requestID }

// Locale returns the language of the call's messages, such as "en".
func (c *Call) Locale() string { return c.locale }

// FencingToken returns the lease's token, or 0 without a lease. It is greater
// than every earlier token of that lease. The gate fences its own commit; a write
// elsewhere must store the token and accept only a greater one.
func (c *Call) FencingToken() int64 { return c.token }

// Tx returns the action's transaction, in Revision.Current, Before, Execute and
// BeforeCommit. Elsewhere it panics; use Read there. Only the gate commits: an
// attempt to, by method or by SQL text, fails the action. The handle refuses
// statements once the transaction has ended.
func (c *Call) Tx() *sql.Tx { return store.TxOf(c).SQL() }

// Read runs fn in the call's tenant: in the action's transaction if that is open,
// and otherwise in a read-only one of its own.
func (c *Call) Read(ctx context.Context, fn func(context.Context, DB) error) error {
	if c.attempt.open() != nil {
		return fn(ctx, c)
	}
	return c.gate.read(ctx, c.Tenant(), fn)
}

// AfterCommit has fn run after the commit, unless this attempt or the savepoint
// around this call rolls back. fn's error is only a post-commit issue. It panics
// outside Before, Execute and BeforeCommit, and makes postgres.Join fail.
func (c *Call) AfterCommit(fn func(context.Context) error) {
	a := c.attempt
	if a == nil {
		panic("writegate: Call.AfterCommit works only in Before, Execute and BeforeCommit")
	}
	// An error means that the attempt is over, and then nothing of it runs.
	_ = a.change(func() error {
		if a.joined {
			return misuse("AfterCommit does not work in Join, since the gate does not see the commit; start a turn, or do the work after your own Commit")
		}
		a.pending.callbacks = append(a.pending.callbacks, fn)
		return nil
	})
}

// attempt is one run of a handler. A handler that is given up on keeps only its
// own attempt, so it can touch nothing that a later one or the caller sees.
type attempt struct {
	readOnly bool
	// trace goes with the attempt's events.
	trace string
	// turn is the id of the turn whose TxStep this is, or empty.
	turn string
	// joined says that the transaction is the application's, whose commit the gate does not see.
	joined bool

	mu sync.Mutex
	// tx is nil without a transaction, and once the gate has taken it back.
	tx      store.Tx
	pending pending
	// depth counts the open savepoints, and serial all that were made.
	depth, serial int
	// failure is the first error that the handler must not swallow.
	failure error
	sealed  bool
}

// pending is what commits with the attempt, or is discarded with it or with a
// savepoint in it.
type pending struct {
	// tenant is the call's, or the one that it has entered.
	tenant               string
	resource             Resource
	changes              changeList
	outbox, direct, live []store.Event
	tags                 []string
	callbacks            []func(context.Context) error
	signalled, cancelled bool
	// tenantUsedBy names a method that has written under the tenant, which so cannot change.
	tenantUsedBy string
	// bytes is the JSON of the events and the turns' inputs.
	bytes int64

	turns []store.NewTurn
	// written counts the turns that are in the transaction already, under the tenant
	// writtenIn. A savepoint's rollback takes back the rows and this count alike.
	written   int
	writtenIn string
}

// rows offers again the written turns that only went along with a keyed one. That one
// may have been in an ORM's savepoint, whose rollback the gate does not see.
func (p pending) rows() store.Records {
	turns := p.turns[p.written:]
	if p.written > 0 {
		along := slices.DeleteFunc(slices.Clone(p.turns[:p.written]), func(t store.NewTurn) bool { return t.StartKey != "" })
		turns = append(repeatable(along), turns...)
	}
	return store.Records{Tenant: store.StoredTenant(p.tenant), Turns: turns, Events: p.outbox}
}

func (p pending) checkTenant() error {
	if p.written > 0 && p.writtenIn != p.tenant {
		return misuse("a turn with a StartKey was started before EnterTenant; start it afterwards")
	}
	return nil
}

// change edits the attempt, unless it is over. A refusal fails the attempt, so
// that a write cannot commit without what was meant to go with it.
func (a *attempt) change(edit func() error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sealed {
		return txguard.ErrEnded
	}
	err := edit()
	if a.failure == nil {
		a.failure = err
	}
	return err
}

// seal ends the handler's say, and returns what it left.
func (a *attempt) seal() (pending, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sealed {
		return pending{}, txguard.ErrEnded
	}
	a.sealed = true
	return a.pending, cmp.Or(a.failure, a.pending.checkTenant())
}

// open returns the transaction while application code may use it. It accepts a
// nil attempt, which is a callback outside stage 8.
func (a *attempt) open() store.Tx {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.tx
}

// take returns the transaction to whoever is first to end it.
func (a *attempt) take() (tx store.Tx) {
	a.mu.Lock()
	defer a.mu.Unlock()
	tx, a.tx, a.sealed = a.tx, nil, true
	return tx
}

// rollback destroys the connection if it is still busy after wait.
func (a *attempt) rollback(ctx context.Context, wait time.Duration) {
	if tx := a.take(); tx != nil {
		rollback(ctx, tx, wait)
	}
}

func rollback(ctx context.Context, tx store.Tx, wait time.Duration) {
	ctx, cancel := task.Detach(ctx, wait)
	defer cancel()
	tx.Rollback(ctx)
}

// explain puts the first failure first: what a handler returns after swallowing
// one is only its consequence.
func (a *attempt) explain(err error) error {
	a.mu.Lock()
	tx, failure := a.tx, a.failure
	a.mu.Unlock()
	if err = rejectMark(err); failure != nil && !errors.Is(err, failure) {
		err = errors.Join(failure, err)
	}
	if tx != nil {
		return tx.Explain(err)
	}
	return err
}
