package writegate

import (
	"context"
	"encoding/json"
)

// EventConfig says where events and cache tags go.
type EventConfig struct {
	Sinks       map[string]Sink
	Broker      Broker
	SharedCache SharedCache
	Cache       Invalidator
}

func (EventConfig) check(*mistakes) {}

// events carries out what commits have announced.
type events struct{ config EventConfig }

func newEvents(g *Gate) *events { return &events{g.config.Events} }

func (*events) run(context.Context) error { return nil }

// committed follows a commit. try runs a step whose failure is only an issue.
func (e *events) committed(ctx context.Context, tenant string, p pendingEvents, try func(step string, fn func() error)) {
	if e.config.Cache != nil && len(p.tags) > 0 {
		try("cache", func() error { return e.config.Cache.Invalidate(ctx, tenant, p.tags) })
	}
	for _, row := range p.direct {
		m := Message{ID: row.ID, Tenant: tenant, Channel: row.Channel, Name: row.Name, Data: json.RawMessage(row.Data)}
		for _, sink := range e.config.Sinks {
			try("publish", func() error { return sink.Publish(ctx, m) })
		}
	}
}
