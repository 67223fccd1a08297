package operator

import (
	"cmp"
	"context"
	"encoding/base64"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
)

// Delivery is a channel in which a sink is owed events, and the first of them.
type Delivery struct {
	Sink string `json:"sink"`
	// Tenant is empty for the events of NoTenant actions.
	Tenant   string `json:"tenant"`
	Channel  string `json:"channel"`
	EventID  string `json:"event_id"`
	Name     string `json:"name"`
	Position int64  `json:"position"`
	// Since is when the event was written.
	Since time.Time `json:"since"`
	// Waiting counts this event and those behind it.
	Waiting  int64  `json:"waiting"`
	Attempts int    `json:"attempts"`
	Parked   bool   `json:"parked"`
	Error    string `json:"error,omitempty"`
	// NextTry is zero after ErrUndeliverable.
	NextTry time.Time `json:"next_try,omitzero"`
}

// DeliveryFilter selects pending deliveries. An empty field matches all.
type DeliveryFilter struct {
	Sink    string `json:"sink,omitempty"`
	Tenant  string `json:"tenant,omitempty"`
	Channel string `json:"channel,omitempty"`
	// EventID matches only the first event that a channel is waiting on.
	EventID string `json:"event_id,omitempty"`
	// Parked leaves out the deliveries that are not.
	Parked bool `json:"parked,omitempty"`
}

func (f DeliveryFilter) checked() (store.DeliveryFilter, error) {
	for _, field := range [][2]string{{"sink", f.Sink}, {"tenant", f.Tenant}, {"channel", f.Channel}, {"event_id", f.EventID}} {
		if err := checkOptional(field[0], field[1], input.MaxChannel); err != nil {
			return store.DeliveryFilter{}, err
		}
	}
	id := strings.ToLower(f.EventID)
	return store.DeliveryFilter{Sink: f.Sink, Tenant: f.Tenant, Channel: f.Channel, EventID: id, OnlyParked: f.Parked}, nil
}

// DeliveryQuery selects a page of pending deliveries.
type DeliveryQuery struct {
	DeliveryFilter
	// Cursor is empty for the first page.
	Cursor string
	// Limit defaults to 100, and is at most 1,000.
	Limit int
}

// ListDeliveries returns a page of pending deliveries across all tenants, and the
// cursor of the next page, which is empty after the last.
func (d *Desk) ListDeliveries(ctx context.Context, q DeliveryQuery) (list []Delivery, next string, err error) {
	filter, err := q.checked()
	if err != nil {
		return nil, "", d.gate.Coded(err)
	}
	after, ok := readDeliveryCursor(q.Cursor)
	if !ok {
		return nil, "", d.gate.Coded(badCursor())
	}
	limit := pageLimit(q.Limit)
	found, err := d.gate.Store.ListDeliveries(ctx, filter, after, limit+1)
	if err != nil {
		return nil, "", d.gate.Coded(err)
	}
	if len(found) > limit {
		found = found[:limit]
		last := found[limit-1]
		next = base64.RawURLEncoding.EncodeToString([]byte(last.Tenant + "\n" + last.Name + "\n" + last.Sink))
	}
	for _, p := range found {
		list = append(list, Delivery{
			Sink: p.Sink, Tenant: store.TenantOf(p.Tenant), Channel: p.Name, EventID: p.EventID, Name: p.EventName, Position: p.Position + 1,
			Since: p.Since.UTC(), Waiting: p.Waiting, Attempts: p.Attempts, Parked: p.Parked, Error: p.Error, NextTry: p.Due.UTC(),
		})
	}
	return list, next, nil
}

func readDeliveryCursor(cursor string) (after store.Delivery, ok bool) {
	raw, err := base64.RawURLEncoding.DecodeString(cursor)
	parts := strings.SplitN(string(raw), "\n", 3)
	if err != nil || len(parts) != 3 || !input.IsText(string(raw)) {
		return after, cursor == ""
	}
	after.Tenant, after.Name, after.Sink = parts[0], parts[1], parts[2]
	return after, true
}

// EventBacklog is the work that the relay has before it.
type EventBacklog struct {
	// Unnumbered counts the events and invalidations that no relay has seen yet, and
	// Age is that of the oldest. If they grow, no node with the owner role is running.
	Unnumbered int64         `json:"unnumbered"`
	Age        time.Duration `json:"age_ns"`
	Sinks      []SinkBacklog `json:"sinks"`
}

// SinkBacklog is what one sink is owed.
type SinkBacklog struct {
	Name     string `json:"name"`
	Events   int64  `json:"events"`
	Channels int64  `json:"channels"`
	// Parked counts the channels whose first event is.
	Parked int64 `json:"parked"`
	// Age is that of the oldest event.
	Age time.Duration `json:"age_ns"`
}

// EventBacklog measures the backlog, across all tenants.
func (d *Desk) EventBacklog(ctx context.Context) (EventBacklog, error) {
	found, err := d.gate.Store.EventBacklog(ctx)
	if err != nil {
		return EventBacklog{}, d.gate.Coded(err)
	}
	b := EventBacklog{found.Unnumbered, found.Age, make([]SinkBacklog, len(found.Sinks))}
	for i, s := range found.Sinks {
		b.Sinks[i] = SinkBacklog(s)
	}
	return b, nil
}

// RetryDeliveries has the matching deliveries tried at once, with their failures
// forgotten, and counts them.
func (d *Desk) RetryDeliveries(ctx context.Context, f DeliveryFilter) (int, error) {
	return d.changeDeliveries(ctx, "retry", store.RetryDelivery, f)
}

// DiscardDeliveries gives up each matching event that is parked, and counts them.
// Its sink never gets it, and goes on with the channel's next event.
func (d *Desk) DiscardDeliveries(ctx context.Context, f DeliveryFilter) (int, error) {
	f.Parked = true
	return d.changeDeliveries(ctx, "discard", store.DiscardDelivery, f)
}

// RemoveSink forgets a sink that no node has any more, and counts the channels in
// which it was still owed events. Until then those events are kept for it.
func (d *Desk) RemoveSink(ctx context.Context, name string) (int, error) {
	if err := refuse("sink", input.NameFault(name, input.MaxName)); err != nil {
		return 0, d.gate.Coded(err)
	}
	return d.changeDeliveries(ctx, "remove_sink", store.RemoveSink, DeliveryFilter{Sink: name})
}

func (d *Desk) changeDeliveries(ctx context.Context, verb string, how store.DeliveryChange, f DeliveryFilter) (int, error) {
	filter, err := f.checked()
	if err := cmp.Or(d.checkAuthor(), err); err != nil {
		return 0, d.gate.Coded(err)
	}
	if how != store.RemoveSink { // What changes nothing is not audited.
		if found, err := d.gate.Store.ListDeliveries(ctx, filter, store.Delivery{}, 1); len(found) == 0 {
			return 0, d.gate.Coded(err)
		}
	}
	row, err := d.auditRow("writegate.events."+verb, writegate.Resource{Type: "sink", ID: f.Sink}, f)
	if err != nil {
		return 0, err
	}
	n, err := d.gate.Store.ChangeDeliveries(ctx, how, filter, row)
	if err != nil {
		return 0, d.gate.Coded(err)
	}
	return n, nil
}
