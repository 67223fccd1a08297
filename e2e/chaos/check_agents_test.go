package main

import (
	"slices"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/agents"
	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/operator"
)

func (h *history) addEntry(tenant, turn, kind, name, detail string) {
	h.Journal = append(h.Journal, service.Entry{Number: int64(len(h.Journal)), Tenant: tenant, Turn: turn, Kind: kind, Name: name, Detail: detail})
}

func (h *history) entryIndex(turn, kind string) int {
	return slices.IndexFunc(h.Journal, func(e service.Entry) bool { return e.Turn == turn && e.Kind == kind })
}

func (h *history) entry(turn, kind string) *service.Entry {
	return &h.Journal[h.entryIndex(turn, kind)]
}

func (h *history) agent(id string) *operator.Turn {
	return &h.Agents[slices.IndexFunc(h.Agents, func(t operator.Turn) bool { return t.ID == id })]
}

// addSoundAgents adds a tenant for each kind of agent.
func addSoundAgents(h *history) {
	var tenant string
	note := func(turn, kind, name, detail string) { h.addEntry(tenant, turn, kind, name, detail) }
	ask := func(verb, turn string, j service.Job) {
		h.Commands = append(h.Commands, command{tenant, verb, j, turn, []exchange{{Call: 70, Return: 71, Code: succeeded}}})
		note(turn, verb, j.Name, "")
	}
	// run adds a turn that charges, does its part, and then finishes or is refunded.
	run := func(id string, end writegate.TurnState, part func()) {
		h.Agents = append(h.Agents, operator.Turn{ID: id, Tenant: tenant, State: end, Runs: 1})
		note(id, service.Charged, id, "")
		part()
		if end == writegate.TurnDone {
			note(id, service.Finished, id, "")
		} else {
			note(id, agents.Aborted, id, agents.Refund)
		}
	}

	tenant = "chats"
	ask(agents.Deliver, "chat", service.Job{Name: "hello"})
	ask(agents.Deliver, "chat", service.Job{Name: "goodbye"})
	run("chat", writegate.TurnDone, func() {
		note("chat", service.Taken, "hello", "")
		note("chat", service.Taken, "goodbye", "")
	})

	// The last branch's plain effect was in doubt, and did not arrive.
	tenant = "branches"
	ask(agents.StartBranches, "each", service.Job{Name: "each"})
	run("each", writegate.TurnDone, func() { note("each", agents.Gathered, "each", "a+a b+b c+") })
	h.BranchDeduping = mapped(agents.Items(), func(item string) service.Letter { return service.Letter{Tenant: tenant, Request: item} })
	h.BranchPlain = slices.Clone(h.BranchDeduping[:2])

	tenant = "family"
	ask(agents.StartParent, "parent", service.Job{Name: "parent", Fail: true})
	run("parent", writegate.TurnFailed, func() {
		run(agents.SoundChild, writegate.TurnDone, func() {})
		run(agents.FailingChild, writegate.TurnFailed, func() {})
		note("parent", agents.Joined, agents.SoundChild, agents.SoundChild)
		note("parent", agents.Joined, agents.FailingChild, agents.ChildFailed)
		run(agents.HeldChild, writegate.TurnCancelled, func() {})
	})

	tenant = "queue"
	ask(service.StartJob, "first", service.Job{Name: "first"})
	ask(service.StartJob, "second", service.Job{Name: "second"})
	run("first", writegate.TurnCancelled, func() { ask(agents.CancelJob, "first", service.Job{Name: "stop"}) })
	run("second", writegate.TurnDone, func() {})
	h.Reports = mapped([]string{"first", "first", "second", "second"}, func(id string) report {
		return report{service.Letter{Tenant: tenant, Key: id}, 80}
	})

	tenant = "ticks"
	ask(agents.Schedule, "", service.Job{Name: "schedule"})
	for _, at := range []string{"1000", "2000"} {
		run(at, writegate.TurnDone, func() { note(at, agents.Ticked, "schedule", at) })
	}
}

// overlapSteps has the cancelled job's long step end after the next job's has begun.
func overlapSteps(h *history) { h.Reports[1], h.Reports[2] = h.Reports[2], h.Reports[1] }

func agentDamage() map[string]map[string]func(*history) {
	drop := func(turn, kind string) func(*history) {
		return func(h *history) { h.entry(turn, kind).Kind = "" }
	}
	repeat := func(turn, kind string) func(*history) {
		return func(h *history) {
			e := h.entry(turn, kind)
			h.addEntry(e.Tenant, turn, kind, e.Name, e.Detail)
		}
	}
	moveLast := func(turn, kind string) func(*history) {
		return func(h *history) { repeat(turn, kind)(h); drop(turn, kind)(h) }
	}
	detail := func(turn, kind, text string) func(*history) {
		return func(h *history) { h.entry(turn, kind).Detail = text }
	}
	state := func(turn string, s writegate.TurnState) func(*history) {
		return func(h *history) { h.agent(turn).State = s }
	}
	return map[string]map[string]func(*history){
		commandsOnce: {
			"lost":            drop("chat", agents.Deliver),
			"committed twice": repeat("chat", agents.Deliver),
			"other turn":      func(h *history) { h.Commands[0].Turn = "each" },
			"parked":          state("chat", writegate.TurnParked),
			"step repeated":   repeat("chat", service.Charged),
		},
		messagesOnce: {
			"lost":        drop("chat", service.Taken),
			"taken twice": repeat("chat", service.Taken),
			"overtaken":   moveLast("chat", service.Taken),
		},
		branchesOnce: {
			"no results":         drop("each", agents.Gathered),
			"other order":        detail("each", agents.Gathered, "b+b a+a c+"),
			"lost":               func(h *history) { h.BranchPlain = h.BranchPlain[:1] },
			"repeated":           func(h *history) { h.BranchPlain = append(h.BranchPlain, h.BranchPlain[0]) },
			"repeated in doubt":  func(h *history) { h.BranchPlain = append(h.BranchPlain, h.BranchDeduping[2], h.BranchDeduping[2]) },
			"under a second key": func(h *history) { h.BranchDeduping = append(h.BranchDeduping, h.BranchDeduping[0]) },
		},
		childrenOnce: {
			"spawned twice":   func(h *history) { h.Agents = append(h.Agents, *h.agent(agents.SoundChild)) },
			"ran twice":       repeat(agents.SoundChild, service.Charged),
			"never joined":    drop("parent", agents.Joined),
			"other result":    detail("parent", agents.Joined, agents.ChildFailed),
			"left behind":     state(agents.HeldChild, writegate.TurnWaiting),
			"outlived parent": func(h *history) { h.entry(agents.HeldChild, agents.Aborted).Kind = service.Finished },
		},
		abortsOnce: {
			"no OnAbort":            drop("first", agents.Aborted),
			"no refund":             detail("first", agents.Aborted, ""),
			"refunded twice":        repeat("first", agents.Aborted),
			"refunded, then done":   state("parent", writegate.TurnDone),
			"cancel ignored":        state("first", writegate.TurnFailed),
			"step after the cancel": moveLast("first", service.Charged),
		},
		keysExclude: {
			"OnAbort overtaken": moveLast("first", agents.Aborted),
			"step overtaken":    overlapSteps,
		},
		ticksOnce: {
			"twice":     detail("2000", agents.Ticked, "1000"),
			"skipped":   detail("2000", agents.Ticked, "3000"),
			"overlap":   moveLast("1000", service.Finished),
			"never ran": drop("2000", agents.Ticked),
		},
	}
}
