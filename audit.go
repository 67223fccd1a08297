package writegate

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

const maxChanges = 64 << 10

var errManyChanges = errors.New("they are over 64 KiB as JSON")

func (r *run) auditRow(outcome string, code Code) store.Audit {
	c := r.call
	return store.Audit{
		RequestID: c.requestID, Action: c.action, Actor: store.Actor(c.actor),
		ResourceType: c.resource.Type, ResourceID: c.resource.ID,
		Outcome: outcome, Code: input.Clip(string(code), input.MaxName), AddressHash: r.gate.addressHash(r.request.Address),
	}
}

func (g *Gate) addressHash(addr netip.Addr) string {
	sum := g.addressKey.Sum(addr.AsSlice())
	if sum == nil || !addr.IsValid() {
		return ""
	}
	return hex.EncodeToString(sum[:16])
}

// RecordChange adds a value's old and new state to the audit row's changes, as
// {name: {"before": …, "after": …}}. Both are encoded at once, and redacted and limited
// as Audit.Changes is. A repeated name keeps its first before and its last after. It works
// in an action's Before, Execute and BeforeCommit, and is undone with its attempt or savepoint.
func (c *Call) RecordChange(name string, before, after any) error {
	a := c.attempt
	if a == nil {
		return misuse("RecordChange works only in Before, Execute and BeforeCommit")
	}
	next := change{name: name}
	// Outside the lock: a marshaller is application code.
	err := task.Call(func() (err error) {
		if next.Before, err = json.Marshal(before); err == nil {
			next.After, err = json.Marshal(after)
		}
		return err
	})
	return a.change(func() error {
		if a.joined || a.turn != "" {
			return misuse("RecordChange works only in an action; a TxStep and Join have no audit row")
		}
		a.pending.changes.add(next, err)
		return nil
	})
}

type change struct {
	name   string
	Before json.RawMessage `json:"before"`
	After  json.RawMessage `json:"after"`
}

// changeList is what RecordChange has gathered.
type changeList struct {
	list  []change
	bytes int
	// err is why one of them could not be kept.
	err error
}

func (l *changeList) add(c change, err error) {
	// The row's own limit comes later, since redaction and repeated names shorten the list.
	if l.bytes += len(c.name) + len(c.Before) + len(c.After); l.bytes > 16*maxChanges {
		err = errManyChanges
	}
	if l.err = cmp.Or(l.err, err); l.err == nil {
		l.list = append(l.list, c)
	}
}

// with returns the list together with the value of Audit.Changes, which may be nil.
func (l changeList) with(declared any) any {
	if len(l.list) == 0 {
		return declared
	}
	all := map[string]any{}
	for _, c := range l.list {
		if first, ok := all[c.name].(change); ok {
			c.Before = first.Before
		}
		all[c.name] = c
	}
	if declared != nil {
		return map[string]any{"recorded": all, "changes": declared}
	}
	return all
}

// auditWrite adds the row that commits with the write.
func (r *run) auditWrite(done *commit) error {
	audit := r.spec.Audit
	if audit.Off || audit.Delegated && done.refusal == nil || r.spec.Transaction.ReadOnly {
		return nil
	}
	row := r.auditRow("committed", "")
	if e := done.refusal; e != nil {
		row, audit.Changes = r.auditRow(failureOutcome(e), e.Code), nil
	}
	row.ResourceType, row.ResourceID = done.resource.Type, done.resource.ID
	done.records.Audit = &row
	if audit.Changes == nil && done.changes.bytes == 0 && done.changes.err == nil {
		return nil
	}
	err := task.Call(func() (err error) {
		var changes any
		if err = done.changes.err; err == nil && audit.Changes != nil {
			changes, err = audit.Changes(r.in, done.out)
		}
		if changes = done.changes.with(changes); err == nil && changes != nil {
			row.Changes, err = r.gate.encodeChanges(changes)
		}
		return err
	})
	switch {
	case err != nil && audit.FailClosed:
		return fail(CodeInternalError, fmt.Errorf("%w: the audit row's changes cannot be recorded: %w", errMisuse, err))
	case err != nil:
		done.issues = append(done.issues, Issue{"audit", err})
	}
	return nil
}

func (g *Gate) encodeChanges(changes any) (string, error) {
	data, err := g.redactor.JSON(changes)
	if err == nil && len(data) > maxChanges {
		return "", errManyChanges
	}
	return string(data), err
}

func (r *run) auditFailure(e *Error) {
	if r.spec.Audit.Off || r.call.actor.ID == "" || flooding(e) {
		return
	}
	if outcome := failureOutcome(e); outcome == "denied" || !r.spec.Transaction.ReadOnly {
		r.gate.failures.add(store.StoredTenant(r.call.tenant), r.auditRow(outcome, e.Code))
	}
}

func failureOutcome(e *Error) string {
	switch {
	case e.Status == http.StatusForbidden:
		return "denied"
	case e.Code == CodeOutcomeUnknown:
		return "unknown"
	}
	return "failed"
}

const maxQueuedFailures = 1024

// failureLog audits denials and failures, at best effort. It writes in the
// background, because on SQLite a row waits for the running action, and a
// refusal must not. One row at a time, so that a flood takes one connection.
type failureLog struct {
	gate *Gate
	// quota keeps one caller from filling the log.
	quota *limit.Throttle

	mu    sync.Mutex
	queue []queuedFailure
}

type queuedFailure struct {
	tenant string
	row    store.Audit
}

func newFailureLog(g *Gate) *failureLog {
	return &failureLog{gate: g, quota: limit.NewThrottle(g.config.DenialsPerMinute, time.Minute)}
}

// add must be called from work that Shutdown waits for.
func (l *failureLog) add(tenant string, row store.Audit) {
	// Counted apart, so that a run of harmless failures cannot hide a denial.
	if !l.quota.Add(row.Outcome + " " + row.Actor.Subject()) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == maxQueuedFailures {
		return
	}
	if l.queue = append(l.queue, queuedFailure{tenant, row}); len(l.queue) == 1 {
		first := l.queue[0]
		l.gate.life.work.Go(func() { l.drain(first) })
	}
}

// drain leaves each row in the queue until it is written: that tells add that
// a drain is running.
func (l *failureLog) drain(next queuedFailure) {
	for more := true; more; next, more = l.pop() {
		ctx, cancel := context.WithTimeout(l.gate.life.aborted, storeTimeout)
		err := l.gate.store.AppendAudit(ctx, next.tenant, next.row)
		cancel()
		if err != nil {
			l.gate.logIssue(next.row.Action, next.row.RequestID, Issue{"audit", err})
		}
	}
}

func (l *failureLog) pop() (next queuedFailure, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queue = l.queue[1:]; len(l.queue) == 0 {
		l.queue = nil
		return next, false
	}
	return l.queue[0], true
}
