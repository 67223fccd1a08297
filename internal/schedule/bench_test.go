package schedule_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/testkit"
)

func eachStore(b *testing.B, name string, bench func(*testing.B, testkit.Site)) {
	b.Run("sqlite/"+name, func(b *testing.B) { bench(b, testkit.SQLite(b)) })
	b.Run("postgres/"+name, func(b *testing.B) { bench(b, testkit.Postgres(b)) })
}

// BenchmarkIdleSchedules times a turn from its start to its run, and apart from that a poll.
func BenchmarkIdleSchedules(b *testing.B) {
	for _, idle := range []int{1, 100_000} {
		eachStore(b, fmt.Sprint(idle), func(b *testing.B, s testkit.Site) {
			fill(b, s, idle, `'t' || i`, time.Now().Add(time.Hour).UnixMilli())
			g, ran := s.Gate(b, wg.Config{}), make(chan struct{}, 1)
			j := define(g, spec{Run: func(ctx, *wg.Turn, string) (string, error) { ran <- struct{}{}; return "", nil }})
			pass(b, g)
			const polls = 500
			began := time.Now()
			for range polls / 2 {
				pass(b, g)
			}
			poll := time.Since(began) / polls
			go func() { _ = g.Run(context.Background()) }()
			for b.Loop() {
				must(j.StartAlone(b.Context(), "acme", "", wg.StartOptions{}))
				<-ran
			}
			b.ReportMetric(float64(poll.Microseconds()), "µs/poll")
			b.ReportMetric(float64(runtime.NumGoroutine()), "goroutines")
		})
	}
}

// BenchmarkDueSchedules starts 10,000 tenants' ticks, beside 100,000 idle schedules.
func BenchmarkDueSchedules(b *testing.B) {
	eachStore(b, "10000", func(b *testing.B, s testkit.Site) {
		g := s.Gate(b, wg.Config{})
		define(g, spec{})
		fill(b, s, 100_000, `'idle' || i`, time.Now().Add(time.Hour).UnixMilli())
		for round := 0; b.Loop(); round++ {
			b.StopTimer()
			fill(b, s, 10_000, fmt.Sprintf(`'r%d-' || i`, round), time.Now().Add(-time.Second).UnixMilli())
			b.StartTimer()
			for moved := true; moved; {
				var err error
				moved, _, err = access.Of(g).Scheduler.Pass(b.Context())
				testkit.Must(b, err)
			}
		}
		testkit.Equal(b, "ticks", s.Count(b, s.Table("turns")), 10_000*b.N)
	})
}

// BenchmarkStartIn starts a turn in each of 10,000 tenants, in one commit.
func BenchmarkStartIn(b *testing.B) {
	eachStore(b, "10000", func(b *testing.B, s testkit.Site) {
		g := s.Gate(b, wg.Config{})
		j := define(g, spec{})
		for b.Loop() {
			testkit.Must(b, g.System(b.Context(), "fan out", func(c ctx, db wg.DB) error {
				for i := range 10_000 {
					must(j.StartIn(c, db, fmt.Sprint("t", i), "", wg.StartOptions{}))
				}
				return nil
			}))
		}
	})
}
