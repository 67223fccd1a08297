package main

import (
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"

	wg "github.com/writegate/writegate"
)

const overloadFactor = 4

// flood is how the gate met more arrivals than it can serve.
type flood struct {
	Capacity float64 `json:"capacity_per_second"`
	Offered  float64 `json:"offered_per_second"`
	// Answers are by code; a success is "ok".
	Answers map[wg.Code]answers `json:"answers"`
	PeakMB  float64             `json:"peak_mb"`
}

type answers struct {
	Count int     `json:"count"`
	Rate  float64 `json:"per_second"`
	latency
}

// overload sends on a timetable, whether or not earlier calls have been answered.
// Latency counts from the timetable, so a sender that falls behind hides nothing.
func overload(l *lab, r *report) {
	// So many that the calls in progress do not wait for each other's leases.
	l.tenants *= 10
	s := onPostgres(l.newDatabase(), withoutRelay, func(s *spec) { s.Timeout, s.Lease.Wait = 0, 0 })
	f := &flood{Capacity: l.race(maxClients, s.contender)[0].Rate, Answers: map[wg.Code]answers{}}
	f.Offered = overloadFactor * f.Capacity

	var mu sync.Mutex
	var calls sync.WaitGroup
	latencies := map[wg.Code][]time.Duration{}
	start := time.Now()
	for i := 0; i < int(f.Offered*l.flood.Seconds()) && l.ctx.Err() == nil; i++ {
		due := start.Add(time.Duration(float64(i) / f.Offered * float64(time.Second)))
		time.Sleep(time.Until(due))
		if i%1000 == 0 {
			f.PeakMB = max(f.PeakMB, residentMB())
		}
		calls.Go(func() {
			code := codeOf(s.send(l.ctx, request{i % maxClients, tenantName(i % s.tenants), uuid.NewString()}))
			took := time.Since(due)
			mu.Lock()
			defer mu.Unlock()
			latencies[code] = append(latencies[code], took)
		})
	}
	calls.Wait()
	elapsed := time.Since(start).Seconds()
	must(l.ctx.Err())
	for code, all := range latencies {
		f.Answers[code] = answers{len(all), rounded(float64(len(all)) / elapsed), latencyOf(all)}
	}
	// A call that ran out of time may still have committed, so no count can be expected.
	if len(latencies[wg.CodeDeadlineExceeded]) == 0 {
		s.verify()
	}
	r.Overload = f
}

func codeOf(err error) wg.Code {
	if e, ok := errors.AsType[*wg.Error](err); ok {
		return e.Code
	}
	if err != nil {
		return wg.Code(err.Error())
	}
	return "ok"
}
