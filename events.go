package writegate

import (
	"context"
	"encoding/json"
)

// EventConfig says where events and cache tags go.
type EventConfig struct {
	// Sink receives the events that ask for Direct delivery.
	Sink Sink
	// Cache receives the tags of Spec.Invalidate.
	Cache Invalidator
}

// Invalidator is a cache that forgets by tag. The gate calls it after a commit.
type Invalidator interface {
	Invalidate(ctx context.Context, tenant string, tags []string) error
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
		try("publish", func() error { return e.config.Sink.Publish(ctx, m) })
	}
}
