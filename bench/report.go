package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// report has what the chosen scenarios measured. Its ratios are those of 16
// clients on loopback, without Gate.Run.
type report struct {
	ratios
	UsualDBOS  float64 `json:"usual_vs_dbos,omitzero"`
	UsualFloor float64 `json:"usual_vs_floor,omitzero"`
	// TurnDBOS is for a turn with an effect, and PlainTurnDBOS for one with a plain step in its place.
	TurnDBOS      float64 `json:"turn_vs_dbos,omitzero"`
	PlainTurnDBOS float64 `json:"plain_turn_vs_dbos,omitzero"`
	// HotSerial is the rate of 16 clients on one resource over that of one, and HotTail their p99 over their median.
	HotSerial  float64       `json:"hot_vs_serial,omitzero"`
	HotTail    float64       `json:"hot_p99_vs_p50,omitzero"`
	RoundTrips float64       `json:"round_trips,omitzero"`
	Flushes    float64       `json:"flushes,omitzero"`
	WithRelay  *ratios       `json:"with_relay,omitzero"`
	Machine    string        `json:"machine"`
	Costs      []cost        `json:"costs,omitzero"`
	Tables     []*table      `json:"tables,omitzero"`
	Overload   *flood        `json:"overload,omitzero"`
	Soak       *endurance    `json:"soak,omitzero"`
	Noisy      []disturbance `json:"noisy,omitzero"`
}

// ratios are the gate's throughput over each peer's.
type ratios struct {
	DBOS     float64 `json:"vs_dbos,omitzero"`
	Stepwise float64 `json:"vs_stepwise,omitzero"`
	Floor    float64 `json:"vs_floor,omitzero"`
}

type table struct {
	Title        string   `json:"title"`
	Clients      int      `json:"clients"`
	Results      []result `json:"results"`
	WithoutRelay *ratios  `json:"without_relay,omitzero"`
	WithRelay    *ratios  `json:"with_relay,omitzero"`
	Usual        *ratios  `json:"usual,omitzero"`
}

func (r *report) add(title string, clients int, results []result) *table {
	t := &table{Title: title, Clients: clients, Results: results}
	r.Tables = append(r.Tables, t)
	return t
}

func (t *table) ratios(gate string) *ratios {
	of := func(name string) result {
		return t.Results[slices.IndexFunc(t.Results, func(r result) bool { return r.Name == name })]
	}
	return &ratios{ratio(of(gate), of("dbos")), ratio(of(gate), of("stepwise")), ratio(of(gate), of("floor"))}
}

type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *page) head(columns ...string) {
	p.line("\n| %s |\n|---|%s", strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)-1))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

func (r *report) markdown() string {
	var p page
	p.line("# Benchmark\n\n%s.\n", r.Machine)
	p.line("Pools have %d connections. Rates are medians of interleaved rounds, and ratios are medians of each round's ratio.", poolSize)
	p.line("\"Run\" is Gate.Run, the relay and clean-up. A round with it ends when the relay has caught up.")
	if r.WithRelay != nil {
		p.headline(r.ratios, *r.WithRelay)
		p.line("\nThe usual write makes %.2f times dbos (target 2.5, %s) and %.2f of floor (target 0.5, %s).",
			r.UsualDBOS, verdict(r.UsualDBOS >= 2.5), r.UsualFloor, verdict(r.UsualFloor >= 0.5))
	}
	if r.HotSerial > 0 {
		p.line("\nOne hot resource makes %.2f of serial (target 0.8, %s), with a p99 of %.2f times its median (target under 4, %s).",
			r.HotSerial, verdict(r.HotSerial >= 0.8), r.HotTail, verdict(r.HotTail < 4))
	}
	if r.TurnDBOS > 0 {
		p.line("\nA turn of three steps makes %.2f times dbos (target 1.5, %s), and %.2f times without the barrier.",
			r.TurnDBOS, verdict(r.TurnDBOS >= 1.5), r.PlainTurnDBOS)
	}
	if r.Costs != nil {
		p.line("\n## Cost of a write: one client, a known session, without Run")
		p.head("", "round trips", "WAL flushes")
		for _, c := range r.Costs {
			p.line("| %s | %.2f | %.2f |", c.Name, c.RoundTrips, c.Flushes)
		}
	}
	for _, t := range r.Tables {
		p.table(t)
	}
	if r.Overload != nil {
		p.overload(r.Overload)
	}
	if r.Soak != nil {
		p.soak(r.Soak)
	}
	if r.Noisy != nil {
		p.noisy(r.Noisy)
	}
	return p.String()
}

func (p *page) headline(without, with ratios) {
	p.line("\n## Throughput against the peers: %d clients on loopback", headlineClients)
	p.head("", "target", "without Run", "with Run")
	row := func(peer string, target, a, b float64) {
		p.line("| %s | %.2f | %.2f, %s | %.2f, %s |", peer, target, a, verdict(a >= target), b, verdict(b >= target))
	}
	row("dbos, first step", 1.8, without.DBOS, with.DBOS)
	row("dbos", 2.5, without.DBOS, with.DBOS)
	row("stepwise", 2.5, without.Stepwise, with.Stepwise)
	row("floor", 0.6, without.Floor, with.Floor)
}

func (p *page) table(t *table) {
	p.line("\n## %s; clients: %d", t.Title, t.Clients)
	p.head("", "calls a second", "range of rounds", "p50 ms", "p99 ms", "Go CPU µs", "PostgreSQL CPU µs")
	for _, r := range t.Results {
		p.line("| %s | %.0f | %.0f–%.0f | %.2f | %.2f | %.0f | %.0f |",
			r.Name, r.Rate, slices.Min(r.Rates), slices.Max(r.Rates), r.P50, r.P99, r.GoCPU, r.ServerCPU)
	}
	if a, b := t.WithoutRelay, t.WithRelay; a != nil {
		p.line("\nAgainst dbos, stepwise and floor: %.2f, %.2f and %.2f without Run; %.2f, %.2f and %.2f with it.",
			a.DBOS, a.Stepwise, a.Floor, b.DBOS, b.Stepwise, b.Floor)
	}
}

func (p *page) overload(f *flood) {
	p.line("\n## Overload, without Run\n\n%.0f arrivals a second met a capacity of %.0f. The process peaked at %.0f MB.", f.Offered, f.Capacity, f.PeakMB)
	p.head("answer", "calls", "a second", "p50 ms", "p99 ms")
	for _, code := range slices.Sorted(maps.Keys(f.Answers)) {
		a := f.Answers[code]
		p.line("| %s | %d | %.0f | %.2f | %.2f |", string(code), a.Count, a.Rate, a.P50, a.P99)
	}
}

func (p *page) noisy(list []disturbance) {
	p.line("\n## A quiet tenant beside misbehaving ones, with default settings")
	p.head("the others", "how many", "calls", "errors", "idle p99 ms", "p50 ms", "p99 ms", "worst ms", "target")
	for _, d := range list {
		p.line("| %s | %d | %d | %d | %.1f | %.1f | %.1f | %.0f | %.0f ms more, %s |",
			d.Trouble, d.Tenants, d.Samples, d.Errors, d.Idle.P99, d.Beside.P50, d.Beside.P99, d.Worst, d.Allowed, verdict(d.met()))
	}
}

func (p *page) soak(e *endurance) {
	p.line("\n## Soak, with Run: %d clients, %d writes\n\nThe floor runs in between. The last three windows are compared with the first three.", headlineClients, e.Writes)
	p.head("", "measured", "target", "")
	p.line("| fall in throughput | %.1f%% | under 15%% | %s |", e.Fall, verdict(e.Fall < 15))
	p.line("| the same of the floor | %.1f%% | | |", e.FloorFall)
	p.line("| fall against the floor | %.1f%% | under 15%% | %s |", e.NetFall, verdict(e.NetFall < 15))
	if e.PeakMB > 0 {
		p.line("| peak resident memory | %.0f MB | under 150 MB | %s |", e.PeakMB, verdict(e.PeakMB < 150))
		p.line("| growth of memory | %.1f MB | flat: under a tenth of the peak | %s |", e.Growth, verdict(e.Growth < e.PeakMB/10))
	}
	p.head("second", "writes a second", "floor", "p99 ms", "Go CPU µs", "PostgreSQL CPU µs", "resident MB", "stored results")
	for _, w := range e.Windows {
		p.line("| %.0f | %.0f | %.0f | %.1f | %.0f | %.0f | %.0f | %d |", w.Second, w.Rate, w.Floor, w.P99, w.GoCPU, w.ServerCPU, w.ResidentMB, w.Results)
	}
}
