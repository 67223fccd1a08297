package operator

import (
	"context"
	"encoding/base64"
	"net/netip"
	"strings"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
)

// ShowMaintenance returns the maintenance in force, or nil. Who started it is in
// the audit log.
func (d *Desk) ShowMaintenance(ctx context.Context) (m *Maintenance, err error) {
	// No other rule applies to a caller without name or address.
	found, err := d.gate.Store.Identify(ctx, store.Lookup{})
	for _, r := range found.Rules {
		m = new(maintenanceOf(r))
	}
	return m, d.gate.Coded(err)
}

func maintenanceOf(r store.Rule) Maintenance {
	return Maintenance{Reason: r.Reason, Until: r.Until, AllowOwners: r.AllowOwners}
}

// ShowBlock returns the block in force on b's subject, or nil. On PostgreSQL it needs the owner role.
func (x extras) ShowBlock(ctx context.Context, b Block) (*Block, error) {
	d := x.desk
	rule, err := b.rule()
	if err != nil {
		return nil, d.gate.Coded(err)
	}
	found, err := d.gate.Store.FindRule(ctx, rule.Kind, rule.Subject)
	return convert(found, blockOf), d.gate.Coded(err)
}

// BlockQuery selects a page of blocks.
type BlockQuery struct {
	// Cursor is empty for the first page.
	Cursor string
	// Limit defaults to 100, and is at most 1,000.
	Limit int
}

// ListBlocks returns a page of the blocks in force, on actors, then address ranges,
// then tenants, and the cursor of the next page, which is empty after the last.
func (d *Desk) ListBlocks(ctx context.Context, q BlockQuery) (list []Block, next string, err error) {
	after, ok := readBlockCursor(q.Cursor)
	if !ok {
		return nil, "", d.gate.Coded(badCursor())
	}
	limit := pageLimit(q.Limit)
	rules, err := d.gate.Store.ListBlocks(ctx, after, limit+1)
	if err != nil {
		return nil, "", d.gate.Coded(err)
	}
	if len(rules) > limit {
		rules = rules[:limit]
		next = base64.RawURLEncoding.EncodeToString([]byte(ruleResource(rules[limit-1]).String()))
	}
	for _, r := range rules {
		list = append(list, blockOf(r))
	}
	return list, next, nil
}

func readBlockCursor(cursor string) (after store.Rule, ok bool) {
	plain, err := base64.RawURLEncoding.DecodeString(cursor)
	kind, subject, ok := strings.Cut(string(plain), ":")
	return store.Rule{Kind: store.RuleKind(kind), Subject: subject}, cursor == "" || err == nil && ok && input.IsLine(string(plain))
}

func blockOf(r store.Rule) Block {
	b := Block{Reason: r.Reason, Until: r.Until}
	switch r.Kind {
	case store.ActorBlock:
		b.Actor.Kind, b.Actor.ID, _ = strings.Cut(r.Subject, ":")
	case store.NetworkBlock:
		b.Network, _ = netip.ParsePrefix(r.Subject) // The store has parsed it before.
	default:
		b.Tenant = r.Subject
	}
	return b
}
