package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/internal/web"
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
	// For is a duration such as "30m", a time, or empty for no end.
	For string `json:"for"`
}

// until keeps the current end if it is what the form showed, which has no parts of a second.
func (t terms) until(current time.Time) (time.Time, error) {
	if !current.IsZero() && t.For == when(current) {
		return current, nil
	}
	return notation.End(t.For, time.Now())
}

// seen makes a change depend on what its form showed.
type seen struct {
	// Version is optional.
	Version string `json:"version"`
}

// noRule is the version of maintenance that is off, and of a block that does not exist.
const noRule = "none"

func versionOf(reason string, until time.Time, allowOwners bool) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, until.UnixMicro(), allowOwners, reason)))
}

// check tells the current version, with which the form can be sent again on purpose.
func (s seen) check(version, now string) error {
	if s.Version == "" || s.Version == version {
		return nil
	}
	return &writegate.Error{
		Code: "form_outdated", Status: http.StatusConflict, Details: map[string]any{"version": version},
		Message: "This is not as your form expected, so nothing was changed. " + now + " Send the form again if you still mean it.",
	}
}

func describeTerms(reason string, until time.Time) string {
	if until.IsZero() {
		return "with no end: “" + reason + "”."
	}
	return "until " + when(until) + ": “" + reason + "”."
}

type maintenance struct {
	On          bool      `json:"on"`
	Reason      string    `json:"reason,omitempty"`
	Until       time.Time `json:"until,omitzero"`
	AllowOwners bool      `json:"allow_owners"`
	Version     string    `json:"version"`
}

func maintenanceOf(m *operator.Maintenance) maintenance {
	if m == nil {
		return maintenance{Version: noRule}
	}
	return maintenance{true, m.Reason, m.Until, m.AllowOwners, versionOf(m.Reason, m.Until, m.AllowOwners)}
}

func (m maintenance) describe() string {
	if !m.On {
		return "Maintenance is off."
	}
	return "Maintenance is on, " + describeTerms(m.Reason, m.Until)
}

type maintenanceStart struct {
	terms
	AllowOwners bool `json:"allow_owners"`
	seen
}

func (s *server) mountMaintenance() {
	on := read(s, "maintenance", s.showMaintenance)
	change(s, "maintenance.start", on, s.startMaintenance)
	change(s, "maintenance.end", on, func(ctx context.Context, c *writegate.Call, in seen) (out changed, err error) {
		err = access.Of(s.desk.For(c)).ChangeMaintenance(ctx, func(current *operator.Maintenance) (*operator.Maintenance, error) {
			was := maintenanceOf(current)
			if out = (changed{0, "Maintenance was off already, so nothing was changed."}); !was.On {
				return nil, nil
			}
			out = changed{1, "Maintenance has ended."}
			return nil, in.check(was.Version, was.describe())
		})
		return out, err
	})
}

func (s *server) showMaintenance(ctx context.Context, _ *writegate.Call, _ struct{}) (maintenance, error) {
	m, err := s.desk.ShowMaintenance(ctx)
	return maintenanceOf(m), err
}

func (s *server) startMaintenance(ctx context.Context, c *writegate.Call, in maintenanceStart) (out changed, err error) {
	err = access.Of(s.desk.For(c)).ChangeMaintenance(ctx, func(current *operator.Maintenance) (*operator.Maintenance, error) {
		was := maintenanceOf(current)
		until, err := in.until(was.Until)
		next := &operator.Maintenance{Reason: strings.TrimSpace(in.Reason), Until: until, AllowOwners: in.AllowOwners}
		out = replaced(was.Version, maintenanceOf(next).Version, maintenanceOf(next).describe())
		return next, cmp.Or(err, in.check(was.Version, was.describe()))
	})
	return out, err
}

func replaced(before, after, now string) changed {
	if before == after {
		return changed{0, "Those were the terms already, so nothing was changed."}
	}
	return changed{1, now}
}

// block is a block, or with the version noRule only its subject.
type block struct {
	notation.ListedBlock
	Version string `json:"version"`
}

func blockOf(subject operator.Block, b *operator.Block) block {
	if b == nil {
		return block{notation.Blocks([]operator.Block{subject})[0], noRule}
	}
	return block{notation.Blocks([]operator.Block{*b})[0], versionOf(b.Reason, b.Until, false)}
}

// InForce tells the two apart.
func (b block) InForce() bool { return b.Version != noRule }

func (b block) describe() string {
	if !b.InForce() {
		return fmt.Sprintf("The %s %s is not blocked.", b.Kind, b.Subject)
	}
	return fmt.Sprintf("The %s %s is blocked, %s", b.Kind, b.Subject, describeTerms(b.Reason, b.Until))
}

type blockQuery struct {
	// Kind and Subject pick a block to edit.
	Kind    string `json:"-" query:"kind"`
	Subject string `json:"-" query:"subject"`
	paging
}

type blockList struct {
	Blocks []block `json:"blocks"`
	Next   string  `json:"next"`
	Picked *block  `json:"picked,omitempty"`
}

type subject struct {
	Kind    string `json:"kind"`
	Subject string `json:"subject"`
	seen
}

type blockAdd struct {
	subject
	terms
	// LockMeOut confirms a block on the caller's own address.
	LockMeOut bool `json:"lock_me_out"`
}

func (s *server) mountBlocks() {
	on := read(s, "blocks", s.listBlocks)
	change(s, "blocks.add", on, s.addBlock)
	change(s, "blocks.remove", on, s.removeBlock)
}

func (s *server) listBlocks(ctx context.Context, _ *writegate.Call, in blockQuery) (out blockList, err error) {
	list, next, err := s.desk.ListBlocks(ctx, operator.BlockQuery{Cursor: in.Cursor, Limit: in.limit()})
	out = blockList{Blocks: []block{}, Next: next}
	for _, b := range list {
		out.Blocks = append(out.Blocks, blockOf(b, &b))
	}
	if err != nil || in.Subject == "" {
		return out, err
	}
	b, err := notation.Block(in.Kind, in.Subject)
	if err != nil {
		return out, err
	}
	found, err := access.Of(s.desk).ShowBlock(ctx, b)
	if found != nil {
		out.Picked = new(blockOf(b, found))
	}
	return out, err
}

func (s *server) addBlock(ctx context.Context, c *writegate.Call, in blockAdd) (out changed, err error) {
	b, badSubject := notation.Block(in.Kind, in.Subject)
	_, badEnd := in.until(time.Time{})
	if err := errors.Join(badSubject, badEnd); err != nil {
		return out, err
	}
	switch own := visitOf(ctx).address; {
	case b.Actor == c.Actor():
		return out, writegate.Invalid("subject", "is you, and you could not lift the block here")
	case b.Network.IsValid() && web.PlainRange(b.Network).Contains(own) && !in.LockMeOut:
		return out, &writegate.Error{
			Code: "own_network", Status: http.StatusConflict,
			Message: "Your own address, " + own.String() + ", is in this range, so the block would lock you out of these pages. Nothing was changed.",
		}
	}
	known, err := notation.Known(ctx, s.desk, b)
	if err != nil {
		return out, err
	}
	if b.Network.IsValid() {
		b.Network = web.PlainRange(b.Network)
	}
	err = access.Of(s.desk.For(c)).ChangeBlock(ctx, b, func(current *operator.Block) (_ *operator.Block, err error) {
		was, next := blockOf(b, current), b
		next.Reason = strings.TrimSpace(in.Reason)
		next.Until, err = in.until(was.Until)
		out = replaced(was.Version, blockOf(b, &next).Version, blockOf(b, &next).describe())
		return &next, cmp.Or(err, in.check(was.Version, was.describe()))
	})
	if !known {
		out.Message += " The audit log has no row of that name; check the spelling."
	}
	return out, asSubject(err)
}

func (s *server) removeBlock(ctx context.Context, c *writegate.Call, in subject) (out changed, err error) {
	b, err := notation.Block(in.Kind, in.Subject)
	if err != nil {
		return out, err
	}
	err = access.Of(s.desk.For(c)).ChangeBlock(ctx, b, func(current *operator.Block) (*operator.Block, error) {
		was := blockOf(b, current)
		if out = (changed{0, was.describe() + " Nothing was changed."}); current == nil {
			return nil, nil
		}
		out = changed{1, fmt.Sprintf("The block on the %s %s is lifted.", was.Kind, was.Subject)}
		return nil, in.check(was.Version, was.describe())
	})
	return out, asSubject(err)
}

// asSubject moves the gate's complaint about an actor or tenant to the field that held it.
func asSubject(err error) error {
	if e, ok := errors.AsType[*writegate.Error](err); ok && len(e.Fields) == 1 && (e.Fields[0].Field == "actor" || e.Fields[0].Field == "tenant") {
		e.Fields[0].Field = "subject"
	}
	return err
}
