package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/operator"
)

// history is all that the checks know. Its times count from the harness's start.
type history struct {
	Writes   []write
	Reads    []read
	Commands []command
	browsing
	received
	final
	Faults     []struck
	Recoveries []recovery
	// Crashes are those of the primary. Unreplicated are the times before a failover in which
	// it could show a commit that was then lost. Altered are those of a change to the table.
	Crashes, Unreplicated, Altered []span
	// Leaks are the complaints of the nodes, each of which looks for leaks as it shuts down.
	Leaks     []string
	Shutdowns int
}

// write is one idempotency key, with every request that carried it.
type write struct {
	Tenant, Guards string
	Change         service.Change
	Attempts       []attempt
}

func (w write) acknowledged() bool {
	return slices.ContainsFunc(w.Attempts, func(a attempt) bool { return a.Code == succeeded })
}

// command is one action of the agents, with every request that carried it.
type command struct {
	Tenant, Verb string
	Job          service.Job
	// Turn is the answer.
	Turn     string
	Attempts []exchange
}

func (c command) acknowledged() bool {
	return slices.ContainsFunc(c.Attempts, func(e exchange) bool { return e.Code == succeeded })
}

// exchange is one request and its answer.
type exchange struct {
	Request      string
	Node         int
	Call, Return time.Duration
	// Code is succeeded, unanswered or the gate's.
	Code     writegate.Code
	Replayed bool
	// Current is the revision that a revision_conflict names.
	Current int64
	// Cookie is the one that the answer set, as name=value.
	Cookie string `json:",omitempty"`
}

const (
	succeeded  writegate.Code = "succeeded"
	unanswered writegate.Code = "unanswered"
)

// uncertain reports whether the answer leaves open what became of the request.
func (e exchange) uncertain() bool {
	return e.Code == unanswered || e.Code == writegate.CodeDeadlineExceeded || e.Code == writegate.CodeOutcomeUnknown
}

// final reports whether there is no point in trying again.
func (e exchange) final() bool {
	return e.Code == succeeded || e.Code == writegate.CodeRevisionConflict
}

// expected reports whether a sound node may answer so.
func (e exchange) expected() bool {
	retryable := []writegate.Code{
		writegate.CodeIdempotencyInProgress, writegate.CodeResourceBusy, writegate.CodeOwnershipLost,
		writegate.CodeWriteConflict, writegate.CodeStoreUnavailable, writegate.CodeCircuitOpen,
	}
	return e.final() || e.uncertain() || slices.Contains(retryable, e.Code)
}

func (e exchange) during(spans []span) bool {
	return slices.ContainsFunc(spans, func(s span) bool { return e.Call <= s.To && s.From <= e.Return })
}

type attempt struct {
	exchange
	Result service.Commit
}

type read struct {
	exchange
	Tenant string
	Rows   []service.Setting
}

// browsing is what the browsers did. One session's requests are in order.
type browsing struct {
	Logins      []exchange
	Visits      []visit
	Revocations []revocation
	Limited     []limitedCall
}

// visit is a write with a session's cookie.
type visit struct {
	exchange
	Session string
	// Forged means that its CSRF token was not the session's.
	Forged bool
}

// revocation is a request to end a session.
type revocation struct {
	exchange
	Login service.Login
}

// limitedCall spends a tenant's quota.
type limitedCall struct {
	exchange
	Tenant string
}

// received is what the receivers kept, in order of arrival.
type received struct {
	Events          []writegate.Message
	Deduping, Plain []service.Letter
	// Deduped counts the repeats that the deduping receiver ignored.
	Deduped int

	BranchDeduping, BranchPlain []service.Letter
	Reports                     []report
}

// report says that a job's long step was running. Its key is the turn.
type report struct {
	service.Letter
	At time.Duration
}

// final is the database once the faults are over.
type final struct {
	Drained                  bool
	Commits                  []service.Commit
	Settings                 []service.Setting
	Audit, Receipts, Visited []trace
	// Turns are the announcements, and Agents all others.
	Turns, Agents []operator.Turn
	Journal       []service.Entry
}

// trace is a row that a commit must leave once.
type trace struct{ Tenant, Request string }

func (t *trace) Fields() []any { return []any{&t.Tenant, &t.Request} }

// struck is a fault that took place.
type struck struct {
	Kind string
	Node int
	span
}

type span struct{ From, To time.Duration }

// recovery lasts from the end of a node's last fault until it served again, or was given up.
type recovery struct {
	After []string
	Node  int
	span
	// Counted is that time, divided by how much slower than usual the machine was.
	Counted time.Duration
}

func (r recovery) String() string {
	return fmt.Sprintf("%v (%v counted) for node %d after %q, from %v", (r.To - r.From).Round(time.Millisecond),
		r.Counted.Round(time.Millisecond), r.Node, r.After, r.From.Round(time.Millisecond))
}

// place names a setting.
type place struct {
	tenant string
	id     int64
}

func placeOf(s service.Setting) place { return place{s.Tenant, s.ID} }

func groupBy[T any, K comparable](list []T, key func(T) K) map[K][]T {
	groups := map[K][]T{}
	for _, item := range list {
		groups[key(item)] = append(groups[key(item)], item)
	}
	return groups
}
