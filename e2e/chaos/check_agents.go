package main

import (
	"slices"
	"strconv"
	"strings"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/agents"
	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/operator"
)

// The names of the agents' checks.
const (
	commandsOnce = "each agent's action commits once, and each turn ends"
	messagesOnce = "each message is taken once, in commit order"
	branchesOnce = "branches send once, and keep their order"
	childrenOnce = "children start once, report to their parent, and end with it"
	abortsOnce   = "a turn that was stopped is refunded once, and stays stopped"
	keysExclude  = "the turns of an order key or a conversation do not overlap"
	ticksOnce    = "each tick starts once, and none overlap"
)

func agentChecks() []check {
	return []check{
		{commandsOnce, checkCommands},
		{messagesOnce, checkMessages},
		{branchesOnce, checkBranches},
		{childrenOnce, checkChildren},
		{abortsOnce, checkAborts},
		{keysExclude, checkOrderKeys},
		{ticksOnce, checkTicks},
	}
}

func entryTenant(e service.Entry) string { return e.Tenant }
func entryTurn(e service.Entry) string   { return e.Turn }
func entryName(e service.Entry) string   { return e.Name }

func letterTenant(l service.Letter) string { return l.Tenant }

func ofKind(entries []service.Entry, kinds ...string) []service.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e service.Entry) bool { return !slices.Contains(kinds, e.Kind) })
}

// ofRun leaves out what actions and OnAbort wrote. A message may be noted by either Run or OnAbort.
func ofRun(entries []service.Entry) []service.Entry {
	return ofKind(entries, service.Charged, agents.Gathered, agents.Joined, agents.Ticked, service.Finished)
}

func mapped[T, U any](list []T, get func(T) U) (out []U) {
	for _, item := range list {
		out = append(out, get(item))
	}
	return out
}

func (h *history) commands(verb string) []command {
	return slices.DeleteFunc(slices.Clone(h.Commands), func(c command) bool { return c.Verb != verb })
}

func (h *history) agentsByTenant() map[string][]operator.Turn {
	return groupBy(h.Agents, func(t operator.Turn) string { return t.Tenant })
}

func stopped(t operator.Turn) bool {
	return t.State == writegate.TurnFailed || t.State == writegate.TurnCancelled
}

// about adds the tenant, which stands for one piece of work, to each complaint.
func about(tenant string, complain complaint) complaint {
	return func(format string, args ...any) { complain("%s: "+format, append([]any{tenant}, args...)...) }
}

func checkCommands(h *history, complain complaint) {
	byName := groupBy(h.Journal, entryName)
	ids := groupBy(h.Agents, func(t operator.Turn) string { return t.ID })
	for _, c := range h.Commands {
		got := ofKind(byName[c.Job.Name], c.Verb)
		if !c.acknowledged() || len(got) != 1 || got[0].Turn != c.Turn || got[0].Tenant != c.Tenant || c.Turn != "" && ids[c.Turn] == nil {
			complain("%+v left %+v and the turn %+v", c, got, ids[c.Turn])
		}
	}
	byTurn := groupBy(h.Journal, entryTurn)
	for _, t := range h.Agents {
		if !t.State.Finished() || t.Aborting != "" {
			complain("it has not ended: %+v", t)
		} else if steps := byTurn[t.ID]; t.State == writegate.TurnDone && (len(ofKind(steps, service.Charged)) != 1 || len(ofKind(steps, service.Finished)) != 1) {
			complain("%s is done after %+v", t.ID, steps)
		}
	}
}

// checkMessages takes the order of commits from the entries that the actions wrote after Deliver.
func checkMessages(h *history, complain complaint) {
	for tenant, entries := range groupBy(h.Journal, entryTenant) {
		if sent, taken := mapped(ofKind(entries, agents.Deliver), entryName), mapped(ofKind(entries, service.Taken), entryName); !slices.Equal(sent, taken) {
			complain("%s: %v were delivered, and %v taken", tenant, sent, taken)
		}
	}
}

// checkBranches lets a plain effect that was skipped in doubt arrive once or not at all.
func checkBranches(h *history, complain complaint) {
	entries, items := groupBy(h.Journal, entryTenant), agents.Items()
	deduping, plain := groupBy(h.BranchDeduping, letterTenant), groupBy(h.BranchPlain, letterTenant)
	for _, c := range h.commands(agents.StartBranches) {
		complain := about(c.Tenant, complain)
		gathered := ofKind(entries[c.Tenant], agents.Gathered)
		if len(gathered) != 1 || len(strings.Fields(gathered[0].Detail)) != len(items) {
			complain("Each returned %+v", gathered)
			continue
		}
		var wantPlain []string
		gotPlain := requests(plain[c.Tenant])
		for i, result := range strings.Fields(gathered[0].Detail) {
			sent, skipped := result == items[i]+"+"+items[i], result == items[i]+"+"
			if !sent && !skipped {
				complain("Each returned %q for %v", gathered[0].Detail, items)
			}
			if !skipped || slices.Contains(gotPlain, items[i]) {
				wantPlain = append(wantPlain, items[i])
			}
		}
		once("effects at the deduping receiver", items, requests(deduping[c.Tenant]), complain)
		once("effects at the plain receiver", wantPlain, gotPlain, complain)
	}
}

func checkChildren(h *history, complain complaint) {
	entries, turns := groupBy(h.Journal, entryTenant), h.agentsByTenant()
	for _, c := range h.commands(agents.StartParent) {
		complain, entries, turns := about(c.Tenant, complain), entries[c.Tenant], turns[c.Tenant]
		parentIs := func(state writegate.TurnState) bool {
			return slices.ContainsFunc(turns, func(t operator.Turn) bool { return t.ID == c.Turn && t.State == state })
		}
		// Only a parent that was cancelled may not have got through its steps.
		whole, children := !parentIs(writegate.TurnCancelled), agents.Children(c.Job)
		if n := len(turns) - 1; n > len(children) || whole && n < len(children) {
			complain("%d children were started, for %d Spawns", n, len(children))
		}
		if whole && parentIs(writegate.TurnFailed) != c.Job.Fail {
			complain("the parent of %+v ended wrongly: %+v", c.Job, turns)
		}
		for _, child := range children {
			own, result := groupBy(entries, entryName)[child.Name], child.Name
			if child.Fail {
				result = agents.ChildFailed
			}
			if runs := ofKind(own, service.Charged); len(runs) > 1 {
				complain("a child ran twice: %+v", runs)
			}
			if child.Approval && !parentIs(writegate.TurnDone) {
				if len(ofKind(own, service.Finished)) > 0 {
					complain("the child %q went on after its parent had stopped", child.Name)
				}
			} else if joins := ofKind(own, agents.Joined); len(joins) > 1 || whole && len(joins) == 0 || len(joins) == 1 && joins[0].Detail != result {
				complain("the result %q reached the parent as %+v", result, joins)
			}
		}
		for _, t := range turns {
			if !t.State.Finished() {
				complain("a parent or child was left behind: %+v", t)
			}
		}
	}
}

func checkAborts(h *history, complain complaint) {
	byTurn := groupBy(h.Journal, entryTurn)
	for _, t := range h.Agents {
		entries := byTurn[t.ID]
		charges, aborts := len(ofKind(entries, service.Charged)), ofKind(entries, agents.Aborted)
		cancels := ofKind(entries, agents.CancelJob, agents.CancelParent, agents.CancelChat)
		wantAborts, wantRefunds := 0, 0
		if stopped(t) && t.Runs+charges > 0 {
			wantAborts, wantRefunds = 1, charges
		}
		if refunds := countIf(aborts, func(e service.Entry) bool { return e.Detail == agents.Refund }); len(aborts) != wantAborts || refunds != wantRefunds || charges > 1 {
			complain("%s: %s is %s after %d runs, %d charges, %d OnAborts and %d refunds", t.Tenant, t.ID, t.State, t.Runs, charges, len(aborts), refunds)
		}
		if len(cancels) > 1 || len(cancels) == 1 && t.State != writegate.TurnCancelled {
			complain("%s: %s is %s after %d cancels", t.Tenant, t.ID, t.State, len(cancels))
		}
		for _, end := range slices.Concat(cancels, aborts) {
			if steps := ofRun(entries); len(steps) > 0 && steps[len(steps)-1].Number > end.Number {
				complain("%+v came after %+v", steps[len(steps)-1], end)
			}
		}
	}
}

// resumed returns the indexes at which a turn goes on after another has begun.
func resumed(turns []string) (list []int) {
	for i := 1; i < len(turns); i++ {
		if first := slices.Index(turns, turns[i]); slices.ContainsFunc(turns[first:i], func(other string) bool { return other != turns[i] }) {
			list = append(list, i)
		}
	}
	return list
}

// oneAtATime complains if the steps of a tenant's turns are interleaved, OnAbort's included.
func oneAtATime(entries []service.Entry, complain complaint) {
	steps := ofKind(entries, service.Charged, service.Taken, agents.Ticked, service.Finished, agents.Aborted)
	for _, i := range resumed(mapped(steps, entryTurn)) {
		complain("%+v came after another turn had begun", steps[i])
	}
}

// checkOrderKeys also looks at a step that commits nothing. Such a step may overlap once its
// claim has run out, which it cannot have within a claim's life of the request that started it.
func checkOrderKeys(h *history, complain complaint) {
	entries := groupBy(h.Journal, entryTenant)
	reports := groupBy(h.Reports, func(r report) string { return r.Tenant })
	commands := slices.Concat(h.commands(service.StartJob), h.commands(agents.Deliver))
	for tenant, commands := range groupBy(commands, func(c command) string { return c.Tenant }) {
		oneAtATime(entries[tenant], complain)
		for _, i := range resumed(mapped(reports[tenant], func(r report) string { return r.Key })) {
			late := reports[tenant][i]
			for _, c := range commands {
				since := exchange{Call: c.Attempts[0].Call, Return: late.At}
				if c.Turn == late.Key && since.Return-since.Call < service.ClaimLife && !since.during(h.Crashes) {
					complain("%s: a step of %s still ran after the next turn had begun", tenant, c.Turn)
				}
			}
		}
	}
}

// checkTicks expects no gap, since the schedules make up every tick that they miss.
func checkTicks(h *history, complain complaint) {
	entries, turns := groupBy(h.Journal, entryTenant), h.agentsByTenant()
	for _, c := range h.commands(agents.Schedule) {
		oneAtATime(entries[c.Tenant], complain)
		ticks := ofKind(entries[c.Tenant], agents.Ticked)
		if len(ticks) != len(turns[c.Tenant]) {
			complain("%s: %d turns ran %d ticks", c.Tenant, len(turns[c.Tenant]), len(ticks))
		}
		for i := 1; i < len(ticks); i++ {
			if before, err := strconv.ParseInt(ticks[i-1].Detail, 10, 64); err != nil || ticks[i].Detail != strconv.FormatInt(before+agents.TickEvery.Milliseconds(), 10) {
				complain("%s: the tick of %s followed that of %s", c.Tenant, ticks[i].Detail, ticks[i-1].Detail)
			}
		}
	}
}

// agentWork is known before the history is gathered.
func (h *history) agentWork() []count {
	hit := func(verbs ...string) int {
		return countIf(h.Commands, func(c command) bool { return c.Turn != "" && slices.Contains(verbs, c.Verb) })
	}
	scheduled := groupBy(h.commands(agents.Schedule), func(c command) string { return c.Tenant })
	ticks := groupBy(slices.DeleteFunc(slices.Clone(h.Reports), func(r report) bool { return scheduled[r.Tenant] == nil }), func(r report) string { return r.Key })
	return []count{
		{"messages delivered", hit(agents.Deliver), 18},
		{"effects of branches", len(h.BranchDeduping) + len(h.BranchPlain), 18},
		{"parents", hit(agents.StartParent), 3},
		{"turns cancelled", hit(agents.CancelJob, agents.CancelParent, agents.CancelChat), 3},
		{"ticks", len(ticks), 5},
	}
}
