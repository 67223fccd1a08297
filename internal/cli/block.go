package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/settings"
)

type blockCommand struct {
	format `embed:""`
	Add    blockAdd    `cmd:"" help:"Refuse a user, a tenant or an address range, on every node."`
	Remove blockRemove `cmd:"" help:"Lift a block, if there is one."`
}

type subject struct {
	Kind    string `arg:"" enum:"user,actor,tenant,network" json:"kind" help:"One of ${enum}."`
	Subject string `arg:"" json:"subject" help:"A user's id, an actor as kind:id, a tenant, or an address or range."`
}

func (s subject) block() (b writegate.Block, err error) {
	switch s.Kind {
	case "user":
		b.Actor = writegate.User(s.Subject)
	case "actor":
		if b.Actor.Kind, b.Actor.ID, _ = strings.Cut(s.Subject, ":"); b.Actor.ID == "" {
			return b, errors.New("write an actor as kind:id, such as api_key:42")
		}
	case "tenant":
		b.Tenant = s.Subject
	case "network":
		if b.Network, err = settings.ParseRange(s.Subject); err != nil {
			return b, fmt.Errorf("%q %w", s.Subject, err)
		}
	}
	if s.Subject == "" {
		return b, fmt.Errorf("the %s is empty", s.Kind)
	}
	return b, nil
}

type blockAdd struct {
	subject `embed:""`
	terms   `embed:""`
}

func (c *blockAdd) Run(ctx context.Context, in *invocation, parent *blockCommand) error {
	return parent.change(ctx, in, blockState{c.subject, c.state()}, (*writegate.Gate).Block)
}

type blockRemove struct {
	subject `embed:""`
}

func (c *blockRemove) Run(ctx context.Context, in *invocation, parent *blockCommand) error {
	return parent.change(ctx, in, blockState{subject: c.subject}, (*writegate.Gate).Unblock)
}

type blockState struct {
	subject
	ruleState
}

func (c *blockCommand) change(ctx context.Context, in *invocation, state blockState, apply func(*writegate.Gate, context.Context, writegate.Block) error) error {
	b, err := state.block()
	if err != nil {
		return err
	}
	b.Reason, b.Until = state.Reason, state.Until
	if err := in.operate(ctx, func(gate *writegate.Gate) error { return apply(gate, ctx, b) }); err != nil {
		return err
	}
	if c.JSON {
		return printJSON(in.stdout, state)
	}
	return printTable(in.stdout, "KIND SUBJECT BLOCK UNTIL REASON", []blockState{state}, func(s blockState) []string {
		return append([]string{s.Kind, s.Subject}, s.cells()...)
	})
}
