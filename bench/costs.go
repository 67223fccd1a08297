package main

// cost is what one write of a lone client takes.
type cost struct {
	Name       string  `json:"name"`
	RoundTrips float64 `json:"round_trips"`
	Flushes    float64 `json:"flushes"`
}

func costs(l *lab, r *report) {
	db := l.newDatabase()
	gate := func(d *database) *contender { return onPostgres(d, withoutRelay).recorded() }
	// DBOS is last, since it polls in the background from its launch on.
	for _, enter := range []func(*database) *contender{bare, floor, stepwise, gate, dbosWorkflow} {
		d := db.through(0)
		c := enter(d)
		perWrite := func(counter func() int64) float64 {
			before := counter()
			for range l.sample {
				must(c.next(l.ctx, 0, 1))
			}
			return rounded(float64(counter()-before) / float64(l.sample))
		}
		// The first writes prepare the statements, and make the session known.
		perWrite(d.via.trips.Load)
		k := cost{c.name, perWrite(d.via.trips.Load), perWrite(func() int64 { return d.flushes(c) })}
		c.verify()
		if r.Costs = append(r.Costs, k); c.name == withoutRelay {
			r.RoundTrips, r.Flushes = k.RoundTrips, k.Flushes
		}
	}
}

// flushes counts the whole server's syncs of the WAL, the WAL writer's included.
// A backend reports its own only now and then, unless it is told to.
func (d *database) flushes(c *contender) int64 {
	for _, conn := range append(c.pool.AcquireAllIdle(d.ctx), d.admin.AcquireAllIdle(d.ctx)...) {
		// In PostgreSQL 15 a backend reports only once it has touched a table.
		_, err := conn.Exec(d.ctx, "SELECT pg_stat_force_next_flush(), count(*) FROM pg_am")
		conn.Release()
		must(err)
	}
	if value[int](d.lab, d.server, "SELECT current_setting('server_version_num')::int") >= 180000 {
		return value[int64](d.lab, d.server, "SELECT sum(fsyncs)::bigint FROM pg_stat_io WHERE object = 'wal'")
	}
	return value[int64](d.lab, d.server, "SELECT wal_sync FROM pg_stat_wal")
}
