package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/operator"
)

// count is an amount of work, and the least that a run needs of it.
type count struct {
	what     string
	n, least int
}

// lacking describes the counts that are too low.
func lacking(counts []count) (list []string) {
	for _, c := range counts {
		if c.n < c.least {
			list = append(list, fmt.Sprintf("%d %s, of at least %d", c.n, c.what, c.least))
		}
	}
	return list
}

func countIf[T any](list []T, counts func(T) bool) (n int) {
	for _, item := range list {
		if counts(item) {
			n++
		}
	}
	return n
}

func (h *history) attempts() (all []attempt) {
	for _, w := range h.Writes {
		all = append(all, w.Attempts...)
	}
	return all
}

func (h *history) exchanges() (all []exchange) {
	for _, a := range h.attempts() {
		all = append(all, a.exchange)
	}
	for _, r := range h.Reads {
		all = append(all, r.exchange)
	}
	for _, c := range h.Commands {
		all = append(all, c.Attempts...)
	}
	return all
}

// work is known before the history is gathered.
func (h *history) work() []count {
	attempts := h.attempts()
	return append([]count{
		{"acknowledged writes", countIf(h.Writes, write.acknowledged), 50},
		{"replays", countIf(attempts, func(a attempt) bool { return a.Replayed }), 2},
		{"reads", countIf(h.Reads, func(r read) bool { return r.Code == succeeded }), 50},
		{"event deliveries", len(h.Events), 50},
		{"effects at the deduping receiver", len(h.Deduping), 10},
		{"effects at the plain receiver", len(h.Plain), 10},
		{"writes with a cookie", countIf(h.Visits, func(v visit) bool { return v.Code == succeeded }), 5},
		{"wrong CSRF tokens refused", countIf(h.Visits, func(v visit) bool { return v.Code == writegate.CodeCSRFInvalid }), 3},
		{"acknowledged revocations", len(h.revoked()), 5},
		{"calls over a rate limit refused", countIf(h.Limited, func(c limitedCall) bool { return c.Code == writegate.CodeRateLimited }), 3},
		{"recoveries timed", len(h.Recoveries), 1},
		{"faults", len(h.Faults), 1},
	}, h.agentWork()...)
}

// judge ends a site's run, prints its summary, and reports whether all checks passed.
func (s *site) judge(checks []check, work func(*history) []count) bool {
	h := s.gather()
	h.Leaks, h.Shutdowns = s.shutDown()
	s.save(h)
	began := time.Now()
	found := h.violations(checks)

	var out strings.Builder
	line := func(n int, what string) { fmt.Fprintf(&out, "%8d  %s\n", n, what) }
	fmt.Fprintf(&out, "\n%s, checked in %v\n", s.name, time.Since(began).Round(time.Millisecond))
	line(len(h.Writes), "keys")
	line(len(h.Commits), "commits")
	for _, c := range work(&h) {
		line(c.n, c.what)
	}
	line(h.Deduped, "repeats that the deduping receiver ignored")
	line(countIf(h.Turns, func(t operator.Turn) bool { return t.State == writegate.TurnDone }), "turns done")
	line(countIf(h.Turns, func(t operator.Turn) bool { return t.State == writegate.TurnInDoubt }), "turns in doubt")
	line(len(h.Agents), "turns of agents")
	line(countIf(h.Agents, stopped), "of them failed or cancelled")
	line(h.Shutdowns, "shutdowns that looked for leaks")
	byCode := groupBy(h.attempts(), func(a attempt) writegate.Code { return a.Code })
	for _, code := range slices.Sorted(maps.Keys(byCode)) {
		line(len(byCode[code]), "attempts: "+string(code))
	}
	if len(h.Recoveries) > 0 {
		slowest := slices.MaxFunc(h.Recoveries, func(a, b recovery) int { return cmp.Compare(a.To-a.From, b.To-b.From) })
		fmt.Fprintf(&out, "slowest recovery: %v\n", slowest)
	}
	for _, c := range checks {
		if list := found[c.name]; len(list) > 0 {
			fmt.Fprintf(&out, "VIOLATED  %s, %d times:\n\t%s\n", c.name, len(list), strings.Join(list[:min(len(list), 5)], "\n\t"))
		} else {
			fmt.Fprintf(&out, "      ok  %s\n", c.name)
		}
	}
	fmt.Print(out.String())
	return len(found) == 0
}

func (r faultRun) printFaults() {
	counts, total := r.faultCounts(), 0
	fmt.Println("\nFaults")
	for _, f := range r.kinds {
		total += counts[f.name]
		fmt.Printf("%8d  %s\n", counts[f.name], f.name)
	}
	fmt.Printf("%8d  in all\n", total)
}
