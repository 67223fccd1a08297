package admin

import (
	"context"
	"strings"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/operator"
)

type deliveries struct {
	Sink    string `json:"sink" query:"sink"`
	Tenant  string `json:"tenant" query:"tenant"`
	Channel string `json:"channel" query:"channel"`
	EventID string `json:"event_id" query:"event_id"`
	Parked  bool   `json:"parked" query:"parked"`
}

func (d deliveries) filter() operator.DeliveryFilter {
	return operator.DeliveryFilter{
		Sink: strings.TrimSpace(d.Sink), Tenant: strings.TrimSpace(d.Tenant), Channel: strings.TrimSpace(d.Channel),
		EventID: strings.TrimSpace(d.EventID), Parked: d.Parked,
	}
}

type eventQuery struct {
	deliveries
	paging
}

type eventList struct {
	Backlog    operator.EventBacklog `json:"backlog"`
	Deliveries []operator.Delivery   `json:"deliveries"`
	Next       string                `json:"next"`
}

type eventChange struct {
	Do string `json:"do"`
	deliveries
	// All confirms a change without an EventID.
	All bool `json:"all"`
}

func (s *server) mountEvents() {
	change(s, "events.change", read(s, "events", s.listEvents), s.changeEvents)
}

func (s *server) listEvents(ctx context.Context, _ *writegate.Call, in eventQuery) (out eventList, err error) {
	list, next, err := s.desk.ListDeliveries(ctx, operator.DeliveryQuery{DeliveryFilter: in.filter(), Cursor: in.Cursor, Limit: in.limit()})
	if err != nil {
		return out, err
	}
	backlog, err := s.desk.EventBacklog(ctx)
	return eventList{backlog, orEmpty(list), next}, err
}

func (s *server) changeEvents(ctx context.Context, c *writegate.Call, in eventChange) (changed, error) {
	switch f := in.filter(); {
	case f.EventID == "" && !in.All:
		return changed{}, writegate.Invalid("all", "must be set, to confirm a change to every event that matches")
	case in.Do == "retry":
		n, err := s.desk.For(c).RetryDeliveries(ctx, f)
		return counted(n, "Retrying", "event"), err
	case in.Do == "discard":
		n, err := s.desk.For(c).DiscardDeliveries(ctx, f)
		return counted(n, "Discarded", "parked event"), err
	}
	return changed{}, writegate.Invalid("do", "must be retry or discard")
}
