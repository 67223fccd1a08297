package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/operator"
)

// check calls complain once for each violation.
type check struct {
	name string
	run  func(h *history, complain complaint)
}

type complaint func(format string, args ...any)

// The names of the checks.
const (
	linearizable    = "settings are linearizable"
	onceForKey      = "one commit per key"
	tokensRise      = "fencing tokens only rise"
	effectsOnce     = "no effect duplicated or unaccounted for"
	noneLost        = "no acknowledged write lost"
	noneFailed      = "no failed write committed"
	auditedOnce     = "one audit row per commit"
	emittedOnce     = "one event per commit"
	eventsInOrder   = "events in order per channel"
	isolated        = "no row seen by another tenant"
	coded           = "no unexpected error code"
	nothingLeft     = "no leak, and no work stuck"
	revocationsHold = "an acknowledged revocation holds"
	csrfHolds       = "no write with a wrong CSRF token"
	sessionsLast    = "a session works until it is ended"
	quotaHolds      = "no rate limit exceeded"
)

func checks() []check {
	return append([]check{
		{linearizable, checkLinearizable},
		{onceForKey, checkKeys},
		{noneLost, checkAcknowledged},
		{noneFailed, checkFailed},
		{auditedOnce, checkAudit},
		{emittedOnce, checkEvents},
		{eventsInOrder, checkEventOrder},
		{tokensRise, checkTokens},
		{isolated, checkIsolation},
		{effectsOnce, checkEffects},
		{revocationsHold, checkRevocations},
		{csrfHolds, checkCSRF},
		{sessionsLast, checkSessions},
		{quotaHolds, checkQuota},
		{coded, checkCodes},
		{nothingLeft, checkLeaks},
	}, agentChecks()...)
}

// violations has an entry for each check that failed.
func (h *history) violations(checks []check) map[string][]string {
	found := map[string][]string{}
	for _, c := range checks {
		c.run(h, func(format string, args ...any) { found[c.name] = append(found[c.name], fmt.Sprintf(format, args...)) })
	}
	return found
}

func (h *history) commitsByKey() map[string][]service.Commit {
	return groupBy(h.Commits, func(c service.Commit) string { return c.Value })
}

// commitsByPlace orders each setting's commits by revision.
func (h *history) commitsByPlace() map[place][]service.Commit {
	byRevision := func(a, b service.Commit) int { return cmp.Compare(a.Revision, b.Revision) }
	return groupBy(slices.SortedStableFunc(slices.Values(h.Commits), byRevision), func(c service.Commit) place { return placeOf(c.Setting) })
}

func checkKeys(h *history, complain complaint) {
	for key, commits := range h.commitsByKey() {
		if len(commits) > 1 {
			complain("%s committed %d times: %+v", key, len(commits), commits)
		}
	}
}

func checkAcknowledged(h *history, complain complaint) {
	byKey := h.commitsByKey()
	for _, w := range h.Writes {
		for _, a := range w.Attempts {
			if a.Code == succeeded && !slices.Contains(byKey[w.Change.Value], a.Result) {
				complain("%s was answered with %+v, which the database lacks", a.Request, a.Result)
			}
		}
	}
	stored := groupBy(h.Settings, placeOf)
	for at, commits := range h.commitsByPlace() {
		if last := commits[len(commits)-1].Setting; !slices.Contains(stored[at], last) || last.Revision != int64(len(commits)) {
			complain("%v is %+v after %d commits, the last of them %+v", at, stored[at], len(commits), last)
		}
	}
}

func checkFailed(h *history, complain complaint) {
	byKey := h.commitsByKey()
	for _, w := range h.Writes {
		for _, c := range byKey[w.Change.Value] {
			if !slices.ContainsFunc(w.Attempts, func(a attempt) bool {
				return a.Request == c.Request && (a.uncertain() || a.Code == succeeded && !a.Replayed)
			}) {
				complain("%s committed, though it was answered as failed or replayed: %+v", c.Request, w.Attempts)
			}
			// A conflict tells the client to give up on the key, whichever request carried it.
			// That does not hold if a failover lost the revision that it names, or the one expected.
			if slices.ContainsFunc(w.Attempts, func(a attempt) bool {
				return a.Code == writegate.CodeRevisionConflict && !a.during(h.Unreplicated) && a.Current >= w.Change.Expected
			}) {
				complain("%s committed, though it was answered with a conflict: %+v", c.Value, w.Attempts)
			}
		}
	}
}

// once complains unless got has each of want once, and nothing else.
func once[T comparable](what string, want, got []T, complain complaint) {
	surplus := map[T]int{}
	for _, item := range got {
		surplus[item]++
	}
	for _, item := range want {
		surplus[item]--
	}
	for item, n := range surplus {
		if n != 0 {
			complain("%+d %s for %+v", n, what, item)
		}
	}
}

func checkAudit(h *history, complain complaint) {
	var want []trace
	for _, c := range h.Commits {
		want = append(want, trace{c.Tenant, c.Request})
	}
	once("audit rows", want, h.Audit, complain)
}

// event is a message with its data.
type event struct {
	writegate.Message
	commit service.Commit
}

// distinctEvents leaves out repeats, which a sink must expect. Data that does not
// decode matches no commit.
func (h *history) distinctEvents() (list []event) {
	seen := map[string]bool{}
	for _, m := range h.Events {
		if id := fmt.Sprint(m.ID, m.Position); !seen[id] {
			e := event{Message: m}
			_ = json.Unmarshal(m.Data, &e.commit)
			seen[id], list = true, append(list, e)
		}
	}
	return list
}

func checkEvents(h *history, complain complaint) {
	var got []service.Commit
	for _, e := range h.distinctEvents() {
		got = append(got, e.commit)
	}
	once("events", h.Commits, got, complain)
}

func checkEventOrder(h *history, complain complaint) {
	for channel, events := range groupBy(h.distinctEvents(), func(e event) string { return e.Tenant + " " + e.Channel }) {
		for i, e := range events[1:] {
			if before := events[i]; e.Position != before.Position+1 || e.commit.Revision != before.commit.Revision+1 {
				complain("%s: revision %d at position %d followed revision %d at %d",
					channel, e.commit.Revision, e.Position, before.commit.Revision, before.Position)
			}
		}
	}
}

func checkTokens(h *history, complain complaint) {
	for at, commits := range h.commitsByPlace() {
		var before service.Commit
		for _, c := range commits {
			if at.id == service.LeasedSetting && (c.Token <= before.Token || c.Revision == before.Revision) {
				complain("%v: token %d wrote revision %d, and token %d revision %d", at, before.Token, before.Revision, c.Token, c.Revision)
			}
			before = c
		}
	}
}

func checkIsolation(h *history, complain complaint) {
	see := func(viewer, how string, row service.Setting) {
		if row.Tenant != viewer {
			complain("%s saw %+v in %s", viewer, row, how)
		}
	}
	for _, r := range h.Reads {
		for _, row := range r.Rows {
			see(r.Tenant, r.Request, row)
		}
	}
	for _, w := range h.Writes {
		for _, a := range w.Attempts {
			if a.Code == succeeded {
				see(w.Tenant, a.Request, a.Result.Setting)
			}
		}
	}
	for _, e := range h.distinctEvents() {
		see(e.Tenant, "an event", e.commit.Setting)
	}
}

// checkEffects allows one outcome besides done: in doubt at the plain receiver,
// which then has the effect at most once.
func checkEffects(h *history, complain complaint) {
	turns := groupBy(h.Turns, func(t operator.Turn) string { return t.ID })
	plain := groupBy(h.Plain, func(l service.Letter) string { return l.Request })
	var started, wantDeduping, wantPlain, listed []string
	var wantReceipts []trace
	for _, c := range h.Commits {
		if c.Turn == "" {
			continue
		}
		started, wantDeduping = append(started, c.Turn), append(wantDeduping, c.Request)
		for _, t := range turns[c.Turn] {
			done := t.State == writegate.TurnDone
			if done {
				wantReceipts = append(wantReceipts, trace{c.Tenant, c.Request})
			} else if t.State != writegate.TurnInDoubt || t.Step != service.PlainStep {
				complain("the turn of %s is neither done nor rightly in doubt: %+v", c.Request, t)
			}
			if done || len(plain[c.Request]) > 0 {
				wantPlain = append(wantPlain, c.Request)
			}
		}
	}
	for _, t := range h.Turns {
		listed = append(listed, t.ID)
	}
	once("turns", started, listed, complain)
	once("effects at the deduping receiver", wantDeduping, requests(h.Deduping), complain)
	once("effects at the plain receiver", wantPlain, requests(h.Plain), complain)
	once("rows of a TxStep", wantReceipts, h.Receipts, complain)
}

func requests(letters []service.Letter) (list []string) {
	for _, l := range letters {
		list = append(list, l.Request)
	}
	return list
}

// checkCodes refuses above all internal_error, after which a client would not retry.
func checkCodes(h *history, complain complaint) {
	for _, e := range h.exchanges() {
		if !e.expected() {
			complain("node %d answered %s with %s", e.Node, e.Request, e.Code)
		}
	}
	checkBrowserCodes(h, complain)
}

func checkLeaks(h *history, complain complaint) {
	if !h.Drained {
		complain("events or turns were still waiting %v after the last fault", patience)
	}
	for _, leak := range h.Leaks {
		complain("%s", leak)
	}
}
