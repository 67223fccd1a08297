package actiontest

import (
	"strconv"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/rig"
)

func TestRunDeletesWhatCallsLeaveBehind(t *testing.T) {
	rig.Each(t, func(t *testing.T, s rig.Site) {
		const calls = 20
		g := s.Gate(t, wg.Config{})
		own := func(_ *wg.Call, n note) string { return n.Body }
		a := define(t, g, spec{
			Idempotency: &wg.Idempotency[note]{TTL: time.Millisecond}, Lease: &wg.Lease[note]{Key: own},
			RateLimit: &wg.RateLimit[note]{Limit: 1, Window: time.Millisecond, Key: own},
		})
		for i := range calls {
			mustDo(t, a, keyed(alice, strconv.Itoa(i)), note{Body: strconv.Itoa(i)})
		}
		left := func() int {
			if !s.IsSQLite() {
				return s.Count(t, s.Table("idempotency")) + s.Count(t, s.Table("leases")) + s.Count(t, s.Table("rate_buckets"))
			}
			return s.Count(t, s.Table("results")) + rig.Site{Path: s.Path + "-gate"}.Count(t, s.Table("buckets"))
		}
		rig.Equal(t, "each call left rows", left() >= 2*calls, true)
		time.Sleep(time.Millisecond) // The life of the last call's records.

		stopped := make(chan error, 1)
		go func() { stopped <- g.Run(t.Context()) }()
		rig.Eventually(t, "the rows are gone", func() bool { return left() == 0 })
		rig.Must(t, g.Shutdown(t.Context()))
		rig.Must(t, <-stopped)
	})
}
