package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/operator"
)

// sound has two announced writes and then a read. The second write's answer was
// lost and replayed, and its plain effect is in doubt.
func sound(t *testing.T) *history {
	t.Helper()
	h := &history{final: final{Drained: true}}
	for n := int64(1); n <= 2; n++ {
		c := service.Commit{
			Setting: service.Setting{Tenant: "a", ID: service.LeasedSetting, Revision: n, Value: fmt.Sprint("key-", n)},
			Request: fmt.Sprint("request-", n), Token: n, Turn: fmt.Sprint("turn-", n),
		}
		data, err := json.Marshal(c)
		if err != nil {
			t.Fatal(err)
		}
		sent := exchange{Request: c.Request, Call: time.Duration(10 * n), Return: time.Duration(10*n + 1), Code: succeeded}
		h.Writes = append(h.Writes, write{"a", service.BothGuards, service.Change{ID: c.ID, Value: c.Value, Expected: n - 1}, []attempt{{sent, c}}})
		h.Commits, h.Settings = append(h.Commits, c), []service.Setting{c.Setting}
		h.Audit = append(h.Audit, trace{"a", c.Request})
		h.Events = append(h.Events, writegate.Message{ID: c.Value, Tenant: "a", Channel: "setting:1", Position: n, Data: data})
		h.Deduping = append(h.Deduping, service.Letter{Request: c.Request})
	}
	second := &h.Writes[1]
	second.Attempts[0].Code = unanswered
	second.Attempts = append(second.Attempts, attempt{exchange{Request: "again", Call: 22, Return: 23, Code: succeeded, Replayed: true}, h.Commits[1]})
	h.Events = append(h.Events, h.Events[0])
	h.Turns = []operator.Turn{{ID: "turn-1", State: writegate.TurnDone}, {ID: "turn-2", State: writegate.TurnInDoubt, Step: service.PlainStep}}
	h.Plain, h.Receipts = []service.Letter{{Request: "request-1"}}, []trace{{"a", "request-1"}}
	h.Reads = []read{{exchange{Call: 30, Return: 31, Code: succeeded}, "a", slices.Clone(h.Settings)}}

	// A session writes, is refused a wrong token, is revoked, and is then refused.
	at := func(call time.Duration, code writegate.Code) exchange {
		return exchange{Request: fmt.Sprint("at-", int(call)), Call: call, Return: call + 1, Code: code}
	}
	h.Visits = []visit{{at(50, succeeded), "s", false}, {at(52, writegate.CodeCSRFInvalid), "s", true}, {at(58, writegate.CodeSessionRevoked), "s", false}}
	h.Revocations = []revocation{{at(54, unanswered), service.Login{ID: "s"}}, {at(56, succeeded), service.Login{ID: "s"}}}
	h.Visited = []trace{{"browsers", "at-50"}}
	h.Limited = append(slices.Repeat([]limitedCall{{at(60, succeeded), "a"}}, service.Quota), limitedCall{at(62, writegate.CodeRateLimited), "a"})
	h.Recoveries = []recovery{{span: span{0, time.Minute}, Counted: recoveryLimit}}
	h.Altered = []span{{29, 32}}
	addSoundAgents(h)
	return h
}

func allChecks() []check { return slices.Concat(checks(), faultChecks(), mixedChecks()) }

// failOver has the promoted standby lack all that the second write left in the database.
func failOver(h *history) {
	h.Commits, h.Settings, h.Audit, h.Turns = h.Commits[:1], []service.Setting{h.Commits[0].Setting}, h.Audit[:1], h.Turns[:1]
	h.Unreplicated = []span{{15, 35}}
}

// failOverUntold is failOver where only a read has seen that write.
func failOverUntold(h *history) {
	failOver(h)
	h.Writes[1].Attempts, h.Events, h.Deduping = h.Writes[1].Attempts[:1], h.Events[:1], h.Deduping[:1]
}

// seeLostCookie has a failure hand out a cookie, which the next request finds unknown.
func seeLostCookie(h *history) {
	h.Visits[0].Code, h.Visits[0].Cookie, h.Visited = writegate.CodeOutcomeUnknown, "session=next", nil
	h.Visits[1].Code = writegate.CodeAuthenticationRequired
}

// askAgain adds a sound replay of the first write by the new node.
func askAgain(h *history) *attempt {
	w := &h.Writes[0]
	w.Attempts = append(w.Attempts, attempt{exchange{Request: "later", Node: newNode, Call: 40, Return: 41, Code: succeeded, Replayed: true}, h.Commits[0]})
	return &w.Attempts[len(w.Attempts)-1]
}

func TestASoundHistoryPasses(t *testing.T) {
	h := sound(t)
	askAgain(h)
	if found := h.violations(allChecks()); len(found) > 0 {
		t.Fatal(found)
	}
}

func TestWhatAFailoverMayLosePasses(t *testing.T) {
	for name, apply := range map[string]func(*history){
		"a write that was only read": failOverUntold,
		"a cookie that came with a failure": func(h *history) {
			seeLostCookie(h)
			h.Unreplicated = []span{{50, 51}}
		},
		"a step whose claim may have run out": func(h *history) {
			overlapSteps(h)
			h.Crashes = []span{{75, 76}}
		},
		"the quota of a call under way": func(h *history) { h.Limited[service.Quota].Code, h.Crashes = succeeded, []span{{62, 63}} },
	} {
		h := sound(t)
		apply(h)
		if found := h.violations(allChecks()); len(found) > 0 {
			t.Errorf("%s: %v", name, found)
		}
	}
}

func TestEachCheckNoticesItsViolations(t *testing.T) {
	damage := map[string]map[string]func(*history){
		linearizable: {
			"stale read":   func(h *history) { h.Reads[0].Rows[0] = h.Commits[0].Setting },
			"empty read":   func(h *history) { h.Reads[0].Rows = nil },
			"early read":   func(h *history) { h.Reads[0].Call, h.Reads[0].Return = 1, 2 },
			"old revision": func(h *history) { h.Writes[1].Change.Expected = 0 },
			"lost write read after the failover": func(h *history) {
				failOverUntold(h)
				h.Unreplicated[0].To = 29
			},
			"false conflict": func(h *history) { h.Writes[1].Attempts[0].Code = writegate.CodeRevisionConflict },
		},
		onceForKey: {"second commit": func(h *history) { h.Commits[1].Value = "key-1" }},
		noneLost: {
			"failover":     failOver,
			"no commit":    func(h *history) { h.Commits = h.Commits[:1] },
			"old setting":  func(h *history) { h.Settings[0] = h.Commits[0].Setting },
			"other result": func(h *history) { h.Writes[1].Attempts[1].Result.Token++ },
		},
		noneFailed: {
			"failed": func(h *history) { h.Writes[1].Attempts[0].Code = writegate.CodeStoreUnavailable },
			"conflict too": func(h *history) {
				h.Writes[1].Attempts[1].Code, h.Writes[1].Attempts[1].Current = writegate.CodeRevisionConflict, 2
			},
		},
		auditedOnce: {
			"missing":      func(h *history) { h.Audit = h.Audit[:1] },
			"repeated":     func(h *history) { h.Audit = append(h.Audit, h.Audit[0]) },
			"other tenant": func(h *history) { h.Audit[0].Tenant = "b" },
		},
		emittedOnce: {
			"missing":  func(h *history) { h.Events = h.Events[:1] },
			"failover": failOver,
			"new id":   func(h *history) { h.Events[2].ID = "new" },
		},
		eventsInOrder: {
			"swapped": func(h *history) { h.Events = h.Events[1:] },
			"gap":     func(h *history) { h.Events[1].Position++ },
		},
		tokensRise: {"same token": func(h *history) { h.Commits[1].Token = 1 }},
		isolated: {
			"read":   func(h *history) { h.Reads[0].Tenant = "b" },
			"result": func(h *history) { h.Writes[0].Tenant = "b" },
			"event":  func(h *history) { h.Events[0].Tenant = "b" },
		},
		effectsOnce: {
			"lost":               func(h *history) { h.Plain = nil },
			"repeated":           func(h *history) { h.Plain = append(h.Plain, h.Plain[0]) },
			"repeated in doubt":  func(h *history) { h.Plain = append(h.Plain, h.Deduping[1], h.Deduping[1]) },
			"under a second key": func(h *history) { h.Deduping = append(h.Deduping, h.Deduping[0]) },
			"without a commit":   func(h *history) { h.Plain = append(h.Plain, service.Letter{Request: "other"}) },
			"failover":           failOver,
			"no turn":            func(h *history) { h.Turns = h.Turns[:1] },
			"parked":             func(h *history) { h.Turns[1].State = writegate.TurnParked },
			"second receipt":     func(h *history) { h.Receipts = append(h.Receipts, h.Receipts[0]) },
		},
		revocationsHold: {
			"accepted":                  func(h *history) { h.Visits[2].Code = succeeded },
			"wrote":                     func(h *history) { h.Visited[0].Request = h.Visits[2].Request },
			"accepted after a failover": func(h *history) { h.Visits[2].Code, h.Unreplicated = succeeded, []span{{53, 57}} },
		},
		csrfHolds: {
			"accepted": func(h *history) { h.Visits[1].Code = succeeded },
			"wrote":    func(h *history) { h.Visited[0].Request = h.Visits[1].Request },
		},
		sessionsLast: {
			"logged out":          func(h *history) { h.Visits[0].Code = writegate.CodeSessionRevoked },
			"lost cookie":         seeLostCookie,
			"right token refused": func(h *history) { h.Visits[1].Forged = false },
			"no row":              func(h *history) { h.Visited = nil },
		},
		quotaHolds: {
			"one more":               func(h *history) { h.Limited[service.Quota].Code = succeeded },
			"one more after a crash": func(h *history) { h.Limited[service.Quota].Code, h.Crashes = succeeded, []span{{40, 41}} },
		},
		recovered:    {"late": func(h *history) { h.Recoveries[0].Counted++ }},
		ddlUnnoticed: {"retryable": func(h *history) { h.Reads[0].Code = writegate.CodeStoreUnavailable }},
		coded: {
			"read":       func(h *history) { h.Reads[0].Code = writegate.CodeInternalError },
			"login":      func(h *history) { h.Logins = []exchange{{Code: writegate.CodeInternalError}} },
			"visit":      func(h *history) { h.Visits[0].Code = writegate.CodeInternalError },
			"revocation": func(h *history) { h.Revocations[0].Code = writegate.CodeInternalError },
			"limited":    func(h *history) { h.Limited[0].Code = writegate.CodeInternalError },
		},
		replaysEqual: {
			"ran again":    func(h *history) { askAgain(h).Replayed = false },
			"other result": func(h *history) { askAgain(h).Result.Token++ },
			"refused": func(h *history) {
				*askAgain(h) = attempt{exchange: exchange{Call: 40, Code: writegate.CodeResourceBusy}}
			},
		},
		keptServing: {"unavailable": func(h *history) { h.Reads[0].Code = writegate.CodeStoreUnavailable }},
		nothingLeft: {
			"leak":  func(h *history) { h.Leaks = []string{"a goroutine"} },
			"stuck": func(h *history) { h.Drained = false },
		},
	}
	maps.Copy(damage, agentDamage())
	for _, c := range allChecks() {
		if len(damage[c.name]) == 0 {
			t.Errorf("%q is never shown to fail", c.name)
		}
		for name, apply := range damage[c.name] {
			h := sound(t)
			apply(h)
			if found := h.violations([]check{c}); found[c.name] == nil {
				t.Errorf("%q missed %q", c.name, name)
			}
		}
	}
}

func TestOnlyRacesAcrossVersionsCount(t *testing.T) {
	// Each write is from 10 to 20 on the old node, and its rival is sent at the given time.
	contest := func(rivalNode int, at time.Duration) (won []int) {
		try := func(node int, call time.Duration, code writegate.Code, revision, current int64) attempt {
			e := exchange{Node: node, Call: call, Return: call + 10, Code: code, Current: current}
			return attempt{e, service.Commit{Setting: service.Setting{Revision: revision}}}
		}
		on := func(id int64, attempts ...attempt) write {
			return write{Change: service.Change{ID: id}, Attempts: attempts}
		}
		winner := try(oldNode, 10, succeeded, 1, 0)
		h := history{Writes: []write{
			on(service.LeasedSetting, winner, try(rivalNode, at, writegate.CodeIdempotencyInProgress, 0, 0)),
			on(service.LeasedSetting, try(rivalNode, at, succeeded, 2, 0)),
			on(service.RevisedSetting, winner),
			on(service.RevisedSetting, try(rivalNode, at, writegate.CodeRevisionConflict, 0, 1)),
		}}
		for _, c := range h.races() {
			won = append(won, c.n)
		}
		return won
	}
	if won := contest(newNode, 15); !slices.Equal(won, []int{1, 1, 1, 0, 0, 0}) {
		t.Errorf("a race for a key, a lease and a revision counted as %v", won)
	}
	if won := contest(oldNode, 15); slices.Max(won) > 0 {
		t.Errorf("races within one version counted as %v", won)
	}
	if won := contest(newNode, 25); slices.Max(won) > 0 {
		t.Errorf("requests in turn counted as %v", won)
	}
}

func TestTheSeedFixesTheSchedule(t *testing.T) {
	kinds := faults(nil)
	round := func(seed uint64) (list []string) {
		seen := map[string]bool{}
		for next := range schedule(seed, kinds) {
			if seen[next.name] {
				break
			}
			seen[next.name], list = true, append(list, fmt.Sprint(next.name, next.node, next.wait, next.length))
		}
		return list
	}
	if first := round(7); len(first) != len(kinds) || !slices.Equal(first, round(7)) || slices.Equal(first, round(8)) {
		t.Fatalf("seed 7 gave %q, then %q; seed 8 gave %q", first, round(7), round(8))
	}
}
