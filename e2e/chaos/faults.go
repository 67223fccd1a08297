package main

import (
	"net/http"
	"syscall"
	"time"

	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/internal/testkit/pgtest"
)

// fault is one kind of trouble. strike reports whether it took place, and returns
// when it is over.
type fault struct {
	name   string
	needs  need
	strike func(p *process, length time.Duration) bool
}

// need says which nodes a fault can strike, and which faults it can overlap.
type need int

const (
	// needsPostgres excludes the node on SQLite.
	needsPostgres need = 1 << iota
	// needsRestart spares PostgreSQL's first node, in which leaks add up over the whole run.
	needsRestart
	// needsPooler takes the node behind PgBouncer.
	needsPooler
	// needsServers affects all of PostgreSQL's nodes. Such faults come one at a time.
	needsServers
	// needsQuiet overlaps no other fault, so that any failure is its own.
	needsQuiet
)

func (f fault) has(some need) bool { return f.needs&some != 0 }

// faults lists every kind.
func faults(c *cluster) []fault {
	return []fault{
		{"kill", needsRestart, restarting(func(p *process) bool { p.kill(); return true })},
		{"shut down", needsRestart, restarting(func(p *process) bool { p.stop(); return true })},
		{"pause", 0, func(p *process, d time.Duration) bool {
			return p.alone(func() bool { p.pause(func() { time.Sleep(d) }); return true })
		}},

		{"crash PostgreSQL at COMMIT", needsServers, c.crashAtCommit},
		{"crash PostgreSQL", needsServers, c.crash},
		{"fail over", needsServers, c.failOverInStep},
		{"cancel waits, fail over, and bring the old primary back read-only", needsServers, c.failOverBehind},
		{"stall the standby", needsServers, c.stallStandby((*pgtest.Server).Waiting)},
		{"stall the standby, and cancel waits", needsServers, c.stallStandby((*pgtest.Server).CancelWaits)},
		{"exhaust connection slots", needsServers, c.exhaustSlots},
		{"add and drop a column", needsServers | needsQuiet, c.alterTable},
		{"restart PgBouncer", needsPooler, c.restartPooler},

		{"cut connections", needsPostgres, everyLink((*link).cut)},
		{"half-close requests", needsPostgres, everyLink((*link).closeRequests)},
		{"half-close replies", needsPostgres, everyLink((*link).closeReplies)},
		{"delay connections", needsPostgres, delay},
		{"stall connections", needsPostgres, stall},
		{"pause within a flight", needsPostgres, func(p *process, d time.Duration) bool {
			return p.alone(func() bool { return p.pauseWithinFlight(d) })
		}},

		{"cut before COMMIT", needsPostgres, at(service.ChangedEvent, func(f flight, _ time.Duration) { f.cut() })},
		{"lose COMMIT's reply", needsPostgres, at(service.ChangedEvent, loseReply)},
		{"cut, and deliver COMMIT late", needsPostgres, at(service.ChangedEvent, deliverLate)},
		{"half-close at COMMIT", needsPostgres, at(service.ChangedEvent, func(f flight, d time.Duration) {
			f.closeReplies()
			time.Sleep(d / 100)
			f.send()
			f.closeRequests()
		})},
		{"pause with COMMIT under way", needsPostgres, func(p *process, d time.Duration) bool {
			return p.alone(func() bool { return p.pauseAtCommit(trapLimit, func() { time.Sleep(d) }) })
		}},
		{"kill after COMMIT", needsPostgres | needsRestart, restarting(func(p *process) bool { return p.killAfterCommit(trapLimit) })},
		{"lose a client's answer", 0, func(p *process, d time.Duration) bool {
			return p.front.catch("PUT /", trapLimit, func(f flight) { loseReply(f, d) })
		}},

		{"lose an intent's reply", needsPostgres, at(service.PlainStep, loseReply)},
		{"deliver an intent late", needsPostgres, at(service.PlainStep, deliverLate)},
		{"lose the reply to a step's COMMIT", needsPostgres, at(service.ReceiptStep, loseReply)},
		{"lose the reply to an agent's step", needsPostgres, at(service.AgentStep, loseReply)},
		{"deliver an agent's step late", needsPostgres, at(service.AgentStep, deliverLate)},
		{"kill during a send", needsRestart, restarting(func(p *process) bool { return p.killDuringSend(trapLimit) })},
		{"lose a send", 0, arriving(service.PlainStep, arrival.hangUp)},
		{"refuse a send", 0, arriving(service.PlainStep, func(a arrival) { a.w.WriteHeader(http.StatusTooManyRequests) })},
		{"lose the plain receiver's reply", 0, arriving(service.PlainStep, keepUnheard)},
		{"lose the deduping receiver's reply", 0, arriving(service.DedupingStep, keepUnheard)},
		{"lose an event", 0, arriving(service.Sink, arrival.hangUp)},
		{"lose the sink's reply", 0, arriving(service.Sink, keepUnheard)},
	}
}

// alone does nothing while another fault has the process.
func (p *process) alone(do func() bool) bool {
	if !p.busy.TryLock() {
		return false
	}
	defer p.busy.Unlock()
	return do()
}

func restarting(end func(*process) bool) func(*process, time.Duration) bool {
	return func(p *process, d time.Duration) bool {
		return p.alone(func() bool {
			if !end(p) {
				return false
			}
			time.Sleep(d / 4)
			p.start()
			return true
		})
	}
}

func (p *process) pause(meanwhile func()) {
	p.signal(syscall.SIGSTOP)
	meanwhile()
	p.signal(syscall.SIGCONT)
}

// pauseAtCommit lets a holder's claims run out while its COMMIT is on the wire,
// where no check in the process can stop it any more.
func (p *process) pauseAtCommit(limit time.Duration, meanwhile func()) bool {
	return p.back.catch(service.ChangedEvent, limit, func(f flight) {
		p.pause(func() {
			meanwhile()
			f.send()
		})
	})
}

// pauseWithinFlight has PostgreSQL run only the first statements of a round trip,
// and the rest much later. The length also decides where the flight is split.
func (p *process) pauseWithinFlight(d time.Duration) bool {
	return p.back.catch("tenant-", trapLimit, func(f flight) {
		split := int(d) % len(f.data)
		p.pause(func() {
			flight{f.link, f.data[:split]}.send()
			time.Sleep(d)
			flight{f.link, f.data[split:]}.send()
		})
	})
}

func (p *process) killAfterCommit(limit time.Duration) bool {
	return p.back.catch(service.ChangedEvent, limit, func(f flight) {
		f.sendUnheard()
		p.kill()
		f.cut()
	})
}

func (p *process) killDuringSend(limit time.Duration) bool {
	ours := func(a arrival) bool { return a.receiver == service.PlainStep && a.node == p.config.Index }
	return p.site.arrivals.catch(limit, ours, func(a arrival) {
		a.keep()
		p.kill()
	})
}

func everyLink(do func(*link)) func(*process, time.Duration) bool {
	return func(p *process, _ time.Duration) bool { return p.back.each(do) }
}

func delay(p *process, d time.Duration) bool {
	p.back.delay.Add(int64(d / 20))
	time.Sleep(d)
	p.back.delay.Add(-int64(d / 20))
	return true
}

func stall(p *process, d time.Duration) bool {
	p.back.flow.Lock()
	defer p.back.flow.Unlock()
	time.Sleep(d)
	return true
}

// at aims at the next flight to PostgreSQL that has the marker.
func at(marker string, do func(flight, time.Duration)) func(*process, time.Duration) bool {
	return func(p *process, d time.Duration) bool {
		return p.back.catch(marker, trapLimit, func(f flight) { do(f, d) })
	}
}

func loseReply(f flight, _ time.Duration) {
	f.sendUnheard()
	f.cut()
}

// deliverLate has the flight race with whatever the node does about its loss.
func deliverLate(f flight, d time.Duration) {
	f.cutClient()
	time.Sleep((d - shortestFault) / 20)
	f.send()
}

func arriving(receiver string, do func(arrival)) func(*process, time.Duration) bool {
	return func(p *process, _ time.Duration) bool {
		return p.site.arrivals.catch(trapLimit, func(a arrival) bool { return a.receiver == receiver }, do)
	}
}

func keepUnheard(a arrival) {
	a.keep()
	a.hangUp()
}
