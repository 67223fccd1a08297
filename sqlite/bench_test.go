package sqlite_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/writegate/writegate/internal/driver"
)

// BenchmarkGuardedWrite measures the store's share of a write with every guard.
func BenchmarkGuardedWrite(b *testing.B) {
	s, _ := fresh(b)
	ctx, id := b.Context(), 0
	rate := &driver.Rate{Tenant: "acme", Key: []byte("bucket"), Limit: 1 << 30, Window: time.Hour}
	records := driver.Records{Tenant: "acme", Result: []byte("{}"), Audit: &driver.Audit{}, Events: make([]driver.Event, 1)}
	b.ReportAllocs()
	for b.Loop() {
		id++
		c := claim(fmt.Sprint(id), time.Hour)
		c.Reservation.Key, c.Lease = []byte(c.ID), &driver.Lease{Key: []byte("lease"), Life: time.Hour}
		_, err := s.Identify(ctx, driver.Lookup{Actor: driver.Actor{Kind: "user", ID: "1"}})
		check(b, err)
		_, tx, err := s.Admit(ctx, driver.Ask{Claim: c, Rate: rate}, &driver.TxOptions{Tenant: "acme", Claim: c})
		check(b, err)
		_, err = tx.SQL().ExecContext(ctx, `insert into notes (tenant, id) values (current_tenant(), $1)`, id)
		check(b, err)
		check(b, tx.Commit(ctx, records))
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "writes/s")
}
