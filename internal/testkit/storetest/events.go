package storetest

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/store"
)

func eventCases() []testCase {
	return []testCase{
		{"numbering is consecutive in each channel, in bounded batches", numberingIsConsecutive},
		{"racing relays number each event once", racingRelays},
		{"a delivery has one holder, and only that one settles it", deliveriesAreLeased},
		{"tenants with a due delivery are found past a long queue, and claimed apart", dueTenantsAreFound},
		{"operators list, retry and discard deliveries", deliveriesAreChanged},
		{"pruning spares what is owed, and positions never restart", pruningKeepsPositions},
		{"live rows pass an open write, in order, and are swept without their ticks going back", liveRowsAreShortLived},
	}
}

var plenty = store.Batch{Events: 1000, Bytes: 1 << 20}

// emit commits events, each written as "channel/name".
func (n *node) emit(tenant string, events ...string) {
	n.Helper()
	r := store.Records{Tenant: tenant}
	for _, e := range events {
		channel, name, _ := strings.Cut(e, "/")
		r.Events = append(r.Events, store.Event{ID: uuid.NewString(), Channel: channel, Name: name, Data: `"12345678"`, Trace: "of " + name})
	}
	n.ok(n.begin(in(tenant)).Commit(n.ctx, r))
}

func (n *node) number(most store.Batch, wantRows int, wantMore bool) {
	n.Helper()
	rows, more, err := n.store.NumberEvents(n.ctx, most)
	n.ok(err)
	equal(n, "rows and more", []any{rows, more}, []any{wantRows, wantMore})
}

func mark(tenant, channel string, position int64) store.Mark {
	return store.Mark{Channel: store.Channel{Tenant: tenant, Name: channel}, Position: position}
}

// page wants a channel's base, trimmed and head, and the names of consecutive events.
func (n *node) page(m store.Mark, most store.Batch, state [3]int64, names string) {
	n.Helper()
	pages, err := n.store.ReadChannels(n.ctx, []store.Mark{mark(globex, "other", 0), m}, most)
	n.ok(err)
	p, got := pages[1], ""
	for i, e := range p.Events {
		equal(n, "position", e.Position, max(m.Position, p.Trimmed)+int64(i)+1)
		equal(n, "trace", e.Trace, "of "+e.Name)
		got += e.Name
	}
	equal(n, "page", []any{[3]int64{p.Base, p.Trimmed, p.Head}, got}, []any{state, names})
}

func (n *node) claimDeliveries(life time.Duration) (list []store.Settlement) {
	n.Helper()
	claim := uuid.NewString()
	tenants, _, err := n.store.DueTenants(n.ctx, "bus", "", 100)
	n.ok(err)
	room := map[string]int{}
	for _, tenant := range tenants {
		room[tenant] = 100
	}
	found, err := n.store.ClaimDeliveries(n.ctx, "bus", claim, room, life)
	n.ok(err)
	for _, p := range found {
		list = append(list, store.Settlement{Progress: p, Claim: claim})
	}
	return list
}

func (n *node) settle(list ...store.Settlement) {
	n.Helper()
	n.ok(n.store.SettleDeliveries(n.ctx, "bus", list))
}

func dueTenantsAreFound(n *node) {
	n.ok(n.store.RegisterSinks(n.ctx, []string{"bus"}))
	n.emit("z", "1/e", "2/e", "3/e", "4/e")
	n.number(plenty, 4, false)
	for _, tenant := range []string{"b", "a"} {
		n.emit(tenant, "1/e")
		n.number(plenty, 1, false)
	}
	due := func(after string, looks int, want, wantGoOn string) {
		n.Helper()
		tenants, goOn, err := n.store.DueTenants(n.ctx, "bus", after, looks)
		n.ok(err)
		equal(n, "tenants, and where to go on", []string{strings.Join(tenants, ""), goOn}, []string{want, wantGoOn})
	}
	due("b", 7, "zba", "")
	due("", 2, "ab", "b")
	due("b", 2, "z", "")
	list, err := n.store.ClaimDeliveries(n.ctx, "bus", uuid.NewString(), map[string]int{"a": 5, "z": 2}, long)
	n.ok(err)
	equal(n, "claims", len(list), 3)
	due("", 2, "b", "b")
}

func numberingIsConsecutive(n *node) {
	n.emit(acme, "ş/a", "y/b", "ş/c")
	n.emit(globex, "ş/d")
	n.ok(n.begin(in(acme)).Commit(n.ctx, store.Records{Tenant: acme, Events: []store.Event{store.Invalidation([]int64{math.MinInt64, math.MaxInt64})}}))
	n.emit(acme, "ş/e")
	n.number(store.Batch{Events: 1, Bytes: 1000}, 1, true)
	n.number(store.Batch{Events: 100, Bytes: 15}, 2, true)
	n.number(plenty, 3, false)
	n.number(plenty, 0, false)
	n.page(mark(acme, "ş", 0), plenty, [3]int64{0, 0, 3}, "ace")
	n.page(mark(acme, "ş", 1), store.Batch{Events: 1, Bytes: 1000}, [3]int64{0, 0, 3}, "c")
	n.page(mark(acme, "ş", 0), store.Batch{Events: 10, Bytes: 15}, [3]int64{0, 0, 3}, "ac")
	n.page(mark(acme, "ş", 0), store.Batch{}, [3]int64{0, 0, 3}, "")
	n.page(mark(globex, "ş", 0), plenty, [3]int64{0, 0, 1}, "d")
	n.page(mark(acme, "", 0), plenty, [3]int64{}, "")

	t, err := n.store.ReadTicks(n.ctx, 2)
	n.ok(err)
	sorted := func(keys ...int64) []int64 { return slices.Sorted(slices.Values(keys)) }
	equal(n, "the last tick", [][]int64{{t.From, t.To}, sorted(t.Tags...), sorted(t.Channels...)},
		[][]int64{{2, 3}, {math.MinInt64, math.MaxInt64}, sorted(store.TickKey(acme, "ş"), store.TickKey(globex, "ş"))})
	t, err = n.store.ReadTicks(n.ctx, 99)
	n.ok(err)
	equal(n, "ticks behind one from the future", []int64{t.From, t.To}, []int64{3, 3})
}

func racingRelays(n *node) {
	n.emit(acme, slices.Repeat([]string{"x/a", "x/b", "y/c"}, 20)...)
	race(n, 8, func(s store.Store, _ int) (rows int, err error) {
		for more := true; more && err == nil; {
			rows, more, err = s.NumberEvents(n.ctx, store.Batch{Events: 5, Bytes: 1000})
		}
		return rows, err
	})
	n.page(mark(acme, "x", 0), plenty, [3]int64{0, 0, 40}, strings.Repeat("ab", 20))
}

func deliveriesAreLeased(n *node) {
	n.ok(n.store.RegisterSinks(n.ctx, []string{"bus", "other"}))
	n.emit(acme, "x/a")
	n.number(plenty, 1, false)
	former := n.claimDeliveries(short)[0]
	var holder []store.Settlement
	n.eventually("the lease runs out", func() bool { holder = n.claimDeliveries(long); return len(holder) == 1 })
	former.Position = 1
	n.settle(former)
	n.emit(acme, "x/b")
	n.number(plenty, 1, false)
	equal(n, "claims under a lease", len(n.claimDeliveries(long)), 0)

	// The holder has not seen the second event, which must stay owed.
	holder[0].Position = 1
	n.settle(holder...)
	holder = n.claimDeliveries(long)
	equal(n, "progress", holder[0].Mark, mark(acme, "x", 1))
	holder[0].Position = 2
	n.settle(holder...)
	backlog, err := n.store.EventBacklog(n.ctx)
	n.ok(err)
	equal(n, "the other sink's age", backlog.Sinks[1].Age >= short && backlog.Sinks[1].Age < long, true)
	backlog.Sinks[1].Age = 0
	equal(n, "backlog", backlog, store.EventBacklog{Sinks: []store.SinkBacklog{{Name: "bus"}, {Name: "other", Events: 2, Channels: 1}}})
}

func deliveriesAreChanged(n *node) {
	n.ok(n.store.RegisterSinks(n.ctx, []string{"bus"}))
	n.emit(acme, "x/a", "x/b", "y/c", "z/d")
	n.number(plenty, 4, false)
	for _, s := range n.claimDeliveries(long) {
		s.Attempts, s.Parked, s.Error, s.Pause = 3, s.Name != "z", `no "way"`, map[bool]time.Duration{true: long, false: -1}[s.Name == "z"]
		n.settle(s)
	}
	equal(n, "claims of paused deliveries", len(n.claimDeliveries(long)), 0)
	list := func(f store.DeliveryFilter, after store.Delivery) (found []store.Delivery, names string) {
		found, err := n.store.ListDeliveries(n.ctx, f, after, 2)
		n.ok(err)
		for _, d := range found {
			names += d.EventName
		}
		return found, names
	}
	first, names := list(store.DeliveryFilter{}, store.Delivery{})
	d := first[0]
	equal(n, "first page", []any{names, d.Waiting, d.Attempts, d.Parked, d.Error, d.Due.IsZero()}, []any{"ac", int64(2), 3, true, `no "way"`, true})
	second, names := list(store.DeliveryFilter{}, first[1])
	equal(n, "second page", names, "d")
	n.nearlyLong("its pause", time.Until(second[0].Due))

	change := func(how store.DeliveryChange, f store.DeliveryFilter, want int, left string) {
		n.Helper()
		count, err := n.store.ChangeDeliveries(n.ctx, how, f, store.Audit{Action: "mend"})
		n.ok(err)
		_, names := list(store.DeliveryFilter{}, store.Delivery{})
		equal(n, "count and what is left", []any{count, names}, []any{want, left})
	}
	change(store.DiscardDelivery, store.DeliveryFilter{Tenant: globex}, 0, "ac")
	change(store.DiscardDelivery, store.DeliveryFilter{EventID: d.EventID}, 1, "bc")
	change(store.DiscardDelivery, store.DeliveryFilter{OnlyParked: true}, 1, "bd")
	change(store.RetryDelivery, store.DeliveryFilter{Sink: "bus", Channel: "z"}, 1, "bd")
	equal(n, "claims after the remedies", len(n.claimDeliveries(long)), 2)
	change(store.RemoveSink, store.DeliveryFilter{Sink: "bus"}, 2, "")
	equal(n, "audit rows", n.count("audit"), 5)
}

func pruningKeepsPositions(n *node) {
	prune := func(events, channels, audit time.Duration) {
		n.Helper()
		outlive(0)
		n.ok(n.store.Prune(n.ctx, store.Retention{Events: events, Channels: channels, Audit: audit}))
	}
	n.ok(n.store.RegisterSinks(n.ctx, []string{"bus"}))
	n.emit(acme, append(slices.Repeat([]string{"x/a"}, 2500), "x/b")...)
	n.number(store.Batch{Events: 5000, Bytes: 1 << 20}, 2501, false)
	n.ok(n.store.AppendAudit(n.ctx, acme, store.Audit{}))
	n.ok(n.store.AppendAudit(n.ctx, globex, store.Audit{}))
	s := n.claimDeliveries(long)[0]
	s.Position = 2500
	n.settle(s)
	prune(long, 0, long)
	n.page(mark(acme, "x", 2499), plenty, [3]int64{0, 0, 2501}, "ab")
	equal(n, "young audit rows", n.count("audit"), 2)
	prune(0, 0, 0)
	n.page(mark(acme, "x", 0), plenty, [3]int64{0, 2500, 2501}, "b")
	equal(n, "old audit rows", n.count("audit"), 0)

	s = n.claimDeliveries(long)[0]
	s.Position = 2501
	n.settle(s)
	prune(0, long, 0)
	n.page(mark(acme, "x", 0), plenty, [3]int64{0, 2501, 2501}, "")
	prune(0, 0, 0)
	n.page(mark(acme, "x", 0), plenty, [3]int64{2501, 2501, 2501}, "")
	n.emit(acme, "x/c")
	n.number(plenty, 1, false)
	n.page(mark(acme, "x", 2501), plenty, [3]int64{2501, 2501, 2502}, "c")
}

func liveRowsAreShortLived(n *node) {
	ours, theirs := store.Channel{Tenant: acme, Name: "chat"}, store.Channel{Tenant: globex, Name: "chat"}
	other := n.twin()
	texts := func(after, to int64) (list []string) {
		rows, err := other.store.ReadLive(n.ctx, []store.Channel{ours}, after, to)
		n.ok(err)
		for _, r := range rows {
			list = append(list, r.Tenant+" "+r.Text)
		}
		return list
	}
	tx := n.writing(in(acme), 1)
	n.ok(n.store.WriteLive(n.ctx, []store.LiveRow{{Channel: ours, Text: "é"}}))
	n.ok(other.store.WriteLive(n.ctx, []store.LiveRow{{Channel: theirs, Text: "secret"}, {Channel: ours, Text: "second"}}))
	tx.Rollback(n.ctx)

	head, first, err := other.store.ReadLiveTicks(n.ctx, 0, 1)
	n.ok(err)
	equal(n, "the first tick", first, []store.LiveTick{{Tick: 1, Channels: []int64{ours.Key()}, Bytes: 2}})
	equal(n, "all rows", texts(0, head), []string{"acme é", "acme second"})
	equal(n, "up to the first tick", texts(0, 1), []string{"acme é"})
	equal(n, "behind the first tick", texts(1, head), []string{"acme second"})

	_, err = n.store.(store.Ager).Age(n.ctx, store.LiveLife+time.Second)
	n.ok(err)
	n.ok(n.store.Sweep(n.ctx))
	equal(n, "rows after a sweep", texts(0, head), nil)
	n.ok(n.store.WriteLive(n.ctx, []store.LiveRow{{Channel: ours, Text: "third"}}))
	equal(n, "behind the old head", texts(head, head+1), []string{"acme third"})
}
