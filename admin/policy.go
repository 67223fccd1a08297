package admin

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/operator"
)

// paging is embedded in the input of each list.
type paging struct {
	Cursor string `json:"-" query:"cursor"`
	Limit  int    `json:"-" query:"limit"`
}

func (p paging) limit() int { return cmp.Or(p.Limit, pageSize) }

// terms are what maintenance and blocks share.
type terms struct {
	Reason string `json:"reason"`
	// For is a duration such as "30m", or empty for no end.
	For string `json:"for"`
}

func (t terms) until() (time.Time, error) {
	if t.For == "" {
		return time.Time{}, nil
	}
	d, err := time.ParseDuration(strings.TrimSpace(t.For))
	if err != nil || d <= 0 {
		return time.Time{}, writegate.Invalid("for", "must be a time such as 30m or 24h")
	}
	return time.Now().Add(d), nil
}

type maintenance struct {
	On          bool      `json:"on"`
	Reason      string    `json:"reason,omitempty"`
	Until       time.Time `json:"until,omitzero"`
	AllowOwners bool      `json:"allow_owners"`
}

type maintenanceStart struct {
	terms
	AllowOwners bool `json:"allow_owners"`
}

func (s *server) mountMaintenance() {
	on := read(s, "maintenance", s.showMaintenance)
	change(s, "maintenance.start", on, func(ctx context.Context, c *writegate.Call, in maintenanceStart) (changed, error) {
		until, err := in.until()
		if err != nil {
			return changed{}, err
		}
		return changed{1}, s.desk.For(c).StartMaintenance(ctx, operator.Maintenance{
			Reason: strings.TrimSpace(in.Reason), Until: until, AllowOwners: in.AllowOwners,
		})
	})
	change(s, "maintenance.end", on, func(ctx context.Context, c *writegate.Call, _ struct{}) (changed, error) {
		return changed{1}, s.desk.For(c).EndMaintenance(ctx)
	})
}

func (s *server) showMaintenance(ctx context.Context, _ *writegate.Call, _ struct{}) (maintenance, error) {
	m, err := s.desk.ShowMaintenance(ctx)
	if m == nil {
		return maintenance{}, err
	}
	return maintenance{true, m.Reason, m.Until, m.AllowOwners}, err
}

type blockList struct {
	Blocks []notation.ListedBlock `json:"blocks"`
	Next   string                 `json:"next"`
}

type subject struct {
	Kind    string `json:"kind"`
	Subject string `json:"subject"`
}

type blockAdd struct {
	subject
	terms
}

func (s *server) mountBlocks() {
	on := read(s, "blocks", func(ctx context.Context, _ *writegate.Call, in paging) (blockList, error) {
		list, next, err := s.desk.ListBlocks(ctx, operator.BlockQuery{Cursor: in.Cursor, Limit: in.limit()})
		return blockList{notation.Blocks(list), next}, err
	})
	change(s, "blocks.add", on, s.addBlock)
	change(s, "blocks.remove", on, func(ctx context.Context, c *writegate.Call, in subject) (changed, error) {
		b, err := notation.Block(in.Kind, in.Subject)
		if err != nil {
			return changed{}, err
		}
		return changed{1}, asSubject(s.desk.For(c).Unblock(ctx, b))
	})
}

func (s *server) addBlock(ctx context.Context, c *writegate.Call, in blockAdd) (changed, error) {
	b, badSubject := notation.Block(in.Kind, in.Subject)
	until, badEnd := in.until()
	if err := errors.Join(badSubject, badEnd); err != nil {
		return changed{}, err
	}
	if b.Actor == c.Actor() {
		return changed{}, writegate.Invalid("subject", "is you, and you could not lift the block here")
	}
	b.Reason, b.Until = strings.TrimSpace(in.Reason), until
	return changed{1}, asSubject(s.desk.For(c).Block(ctx, b))
}

// asSubject moves the gate's complaint about an actor or tenant to the field that held it.
func asSubject(err error) error {
	if e, ok := errors.AsType[*writegate.Error](err); ok && len(e.Fields) == 1 && e.Fields[0].Field != "reason" {
		e.Fields[0].Field = "subject"
	}
	return err
}
