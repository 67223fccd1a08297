package main

import (
	"fmt"
	"os"
	"time"
)

const (
	soakWindows = 20
	// The start and the end of a soak are each the median of this many windows.
	soakEnds = 5
)

// endurance is how the gate held up under a long, steady load.
type endurance struct {
	Windows []window `json:"windows"`
	Writes  int64    `json:"writes"`
	// Fall is the loss of throughput from start to end, and Growth the gain in memory.
	Fall   float64 `json:"fall_percent"`
	Growth float64 `json:"growth_mb"`
	PeakMB float64 `json:"peak_mb"`
}

type window struct {
	Second float64 `json:"second"`
	result
	ResidentMB float64 `json:"resident_mb"`
	// Results counts the stored results that clean-up has not yet deleted.
	Results int64 `json:"stored_results"`
}

func soak(l *lab, r *report) {
	s := onPostgres(l.newDatabase(), withRelay, func(s *spec) { s.Idempotency.TTL = 10 * time.Second })
	l.warm(s.relayed(l), headlineClients)

	e := &endurance{}
	var rates, memory []float64
	for start := time.Now(); len(e.Windows) < soakWindows; {
		w := window{result: sumUp(s.name, []round{l.drive(s.contender, headlineClients, l.soak/soakWindows)})}
		w.Second, w.ResidentMB = rounded(time.Since(start).Seconds()), residentMB()
		w.Results = s.count("SELECT count(*) FROM " + s.prefix + "idempotency")
		e.Windows, rates, memory = append(e.Windows, w), append(rates, w.Rate), append(memory, w.ResidentMB)
		fmt.Fprintf(os.Stderr, "bench: at %.0f s, %.0f writes a second and %.0f MB\n", w.Second, w.Rate, w.ResidentMB)
	}
	s.verify()
	first := func(values []float64) float64 { return quantile(values[:soakEnds], 0.5) }
	last := func(values []float64) float64 { return quantile(values[soakWindows-soakEnds:], 0.5) }
	e.Fall, e.Growth = rounded(100*(1-last(rates)/first(rates))), rounded(last(memory)-first(memory))
	e.Writes, e.PeakMB = s.served.Load(), megabytes("self/status", "VmHWM")
	r.Soak = e
}
