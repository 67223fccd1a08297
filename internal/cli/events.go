package cli

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/writegate/writegate/operator"
)

type eventsCommand struct {
	format     `embed:""`
	Backlog    eventsBacklog    `cmd:"" default:"1" help:"Show what the relay and each sink have before them."`
	List       eventsList       `cmd:"" help:"List the first undelivered event of each channel."`
	Retry      eventsRetry      `cmd:"" help:"Try events at once, with their failures forgotten."`
	Discard    eventsDiscard    `cmd:"" help:"Give parked events up. Their sinks never get them."`
	RemoveSink eventsRemoveSink `cmd:"" help:"Forget a sink that no node has any more, and all that it is owed."`
}

type eventsBacklog struct{}

func (eventsBacklog) Run(ctx context.Context, in *invocation, parent *eventsCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		b, err := desk.EventBacklog(ctx)
		switch {
		case err != nil:
			return err
		case parent.JSON:
			return printJSON(in.stdout, b)
		}
		lines := [][]string{{"(outbox)", count(b.Unnumbered), "", "", b.Age.Round(time.Second).String()}}
		for _, s := range b.Sinks {
			lines = append(lines, []string{s.Name, count(s.Events), count(s.Channels), count(s.Parked), s.Age.Round(time.Second).String()})
		}
		return printTable(in.stdout, "SINK EVENTS CHANNELS PARKED OLDEST", lines, func(line []string) []string { return line })
	})
}

func count(n int64) string { return strconv.FormatInt(n, 10) }

type deliveryFilter struct {
	Sink    string `help:"Only this sink."`
	Tenant  string `help:"Only this tenant; '(none)' for events without one."`
	Channel string `help:"Only this channel."`
	Parked  bool   `help:"Only parked events."`
}

func (f deliveryFilter) filter(eventID string) operator.DeliveryFilter {
	return operator.DeliveryFilter{Sink: f.Sink, Tenant: f.Tenant, Channel: f.Channel, EventID: eventID, Parked: f.Parked}
}

type eventsList struct {
	deliveryFilter `embed:""`
	paging         `embed:""`
}

func (c *eventsList) Run(ctx context.Context, in *invocation, parent *eventsCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		list, next, err := desk.ListDeliveries(ctx, operator.DeliveryQuery{DeliveryFilter: c.filter(""), Cursor: c.Cursor, Limit: c.Limit})
		if err != nil {
			return err
		}
		const header = "EVENT SINK TENANT CHANNEL NAME SINCE WAITING ATTEMPTS PARKED ERROR"
		return printPage(in, parent.format, "deliveries", list, next, header, func(d operator.Delivery) []string {
			return []string{d.EventID, d.Sink, d.Tenant, d.Channel, d.Name, timeCell(d.Since), count(d.Waiting), strconv.Itoa(d.Attempts), strconv.FormatBool(d.Parked), d.Error}
		})
	})
}

// eventTargets names the events to change.
type eventTargets struct {
	ID             string `arg:"" optional:"" help:"The event's id."`
	All            bool   `help:"Every event that matches the filters."`
	deliveryFilter `embed:""`
	signed         `embed:""`
}

func (t eventTargets) Validate() error {
	if t.All == (t.ID != "") {
		return errors.New("give either an event's id, or --all")
	}
	return nil
}

type remedy = func(*operator.Desk, context.Context, operator.DeliveryFilter) (int, error)

func (t eventTargets) change(ctx context.Context, in *invocation, f format, apply remedy) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		n, err := apply(desk.As(t.actor()), ctx, t.filter(t.ID))
		if err == nil && n == 0 && !t.All {
			err = errors.New("no event with this id is in a state that allows this; see `writegate events list`")
		}
		return f.printChanged(in, n, err)
	})
}

type eventsRetry struct {
	eventTargets `embed:""`
}

func (c *eventsRetry) Run(ctx context.Context, in *invocation, parent *eventsCommand) error {
	return c.change(ctx, in, parent.format, (*operator.Desk).RetryDeliveries)
}

type eventsDiscard struct {
	eventTargets `embed:""`
}

func (c *eventsDiscard) Run(ctx context.Context, in *invocation, parent *eventsCommand) error {
	return c.change(ctx, in, parent.format, (*operator.Desk).DiscardDeliveries)
}

type eventsRemoveSink struct {
	Name   string `arg:"" help:"The sink's name."`
	signed `embed:""`
}

func (c *eventsRemoveSink) Run(ctx context.Context, in *invocation, parent *eventsCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		n, err := desk.As(c.actor()).RemoveSink(ctx, c.Name)
		return parent.printChanged(in, n, err)
	})
}
