// Package operator looks into a gate and intervenes: maintenance, blocks, sessions,
// the audit log, turns, schedules, effects in doubt, undelivered events and whole
// tenants. Package admin and the writegate command are built on it.
//
//	desk := operator.New(gate).As(writegate.User("42"))
//	err := desk.Block(ctx, operator.Block{Tenant: "acme", Reason: "unpaid"})
//
// Nothing here authorizes its caller, and every change is audited. On PostgreSQL,
// whatever spans tenants or changes policy needs the owner role.
//
// A change commits by itself. On SQLite, inside an action's transaction, what it writes
// to the data file commits with that action; Transaction.None keeps the two apart.
package operator

import (
	"context"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
)

// Desk does an operator's work on one gate. It is safe for concurrent use.
type Desk struct {
	door
	gate      access.Parts
	by        writegate.Actor
	requestID string
	// asOf, if set, is when the operator looked at the turns, by the store's clock.
	asOf time.Time
}

// door lets the page and the command reach extras, without exporting them.
type door = access.Door[extras]

// extras has the methods that only the page and the command need.
type extras struct{ desk *Desk }

func newDesk(d Desk) *Desk {
	d.door = access.NewDoor(extras{&d})
	return &d
}

// New returns a desk whose changes are audited as those of system:writegate.
func New(gate *writegate.Gate) *Desk {
	return newDesk(Desk{gate: access.Of(gate), by: writegate.Actor(store.System())})
}

// As returns a desk whose audit rows name the given actor, who must not be anonymous.
func (d *Desk) As(actor writegate.Actor) *Desk { return newDesk(Desk{gate: d.gate, by: actor}) }

// For returns a desk whose audit rows name the call's actor and request id.
func (d *Desk) For(call *writegate.Call) *Desk {
	return newDesk(Desk{gate: d.gate, by: call.Actor(), requestID: call.RequestID()})
}

func (d *Desk) checkAuthor() error { return checkActor("operator", d.by) }

func (d *Desk) auditRow(action string, resource writegate.Resource, changes any) (store.Audit, error) {
	encoded, err := d.gate.Redactor.JSON(changes)
	return store.Audit{
		RequestID: input.RequestID(d.requestID), Action: action, Actor: store.Actor(d.by),
		ResourceType: resource.Type, ResourceID: resource.ID, Outcome: "committed", Changes: string(encoded),
	}, err
}

// audit cannot fail the change, which is already in force, and outlives a caller who
// has gone. Its time is bounded because on SQLite it waits for the write lock.
func (d *Desk) audit(ctx context.Context, action string, resource writegate.Resource, changes map[string]any) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	row, err := d.auditRow(action, resource, changes)
	if err == nil {
		err = d.gate.Store.AppendAudit(ctx, store.NoTenant, row)
	}
	if err != nil {
		d.gate.Log.WarnContext(ctx, "writegate: a change is in force without its audit row", "action", action, "request_id", row.RequestID, "error", err)
	}
}
