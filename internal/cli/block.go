package cli

import (
	"context"

	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/operator"
)

type blockCommand struct {
	format `embed:""`
	signed `embed:""`
	List   blockList   `cmd:"" default:"withargs" help:"List the blocks in force."`
	Add    blockAdd    `cmd:"" help:"Refuse a user, a tenant or an address range, on every node."`
	Remove blockRemove `cmd:"" help:"Lift a block, if there is one."`
}

type subject struct {
	Kind    string `arg:"" enum:"user,actor,tenant,network" json:"kind" help:"One of ${enum}."`
	Subject string `arg:"" json:"subject" help:"A user's id, an actor as kind:id, a tenant, or an address or range."`
}

type blockList struct {
	paging `embed:""`
}

func (c *blockList) Run(ctx context.Context, in *invocation, parent *blockCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		list, next, err := desk.ListBlocks(ctx, operator.BlockQuery{Cursor: c.Cursor, Limit: c.Limit})
		if err != nil {
			return err
		}
		return printPage(in, parent.format, "blocks", notation.Blocks(list), next, "KIND SUBJECT UNTIL REASON", func(b notation.ListedBlock) []string {
			return []string{b.Kind, b.Subject, timeCell(b.Until), b.Reason}
		})
	})
}

type blockAdd struct {
	subject `embed:""`
	terms   `embed:""`
}

func (c *blockAdd) Run(ctx context.Context, in *invocation, parent *blockCommand) error {
	return parent.change(ctx, in, blockState{c.subject, c.state()}, func(desk *operator.Desk, b operator.Block) error {
		known, err := notation.Known(ctx, desk, b)
		if err == nil {
			err = desk.Block(ctx, b)
		}
		if err == nil && !known {
			printf(in.stderr, "The audit log has no row of this %s; check the spelling.\n", c.Kind)
		}
		return err
	})
}

type blockRemove struct {
	subject `embed:""`
}

func (c *blockRemove) Run(ctx context.Context, in *invocation, parent *blockCommand) error {
	return parent.change(ctx, in, blockState{subject: c.subject}, func(desk *operator.Desk, b operator.Block) error {
		var found bool
		err := access.Of(desk).ChangeBlock(ctx, b, func(current *operator.Block) (*operator.Block, error) {
			found = current != nil
			return nil, nil
		})
		if err == nil && !found {
			printf(in.stderr, "There was no such block, so nothing was changed.\n")
		}
		return err
	})
}

type blockState struct {
	subject
	ruleState
}

func (c *blockCommand) change(ctx context.Context, in *invocation, state blockState, apply func(*operator.Desk, operator.Block) error) error {
	b, err := notation.Block(state.Kind, state.Subject)
	if err != nil {
		return explain(err)
	}
	b.Reason, b.Until = state.Reason, state.Until
	if err := in.operate(ctx, func(desk *operator.Desk) error { return apply(desk.As(c.actor()), b) }); err != nil {
		return err
	}
	if c.JSON {
		return printJSON(in.stdout, state)
	}
	return printTable(in.stdout, "KIND SUBJECT BLOCK UNTIL REASON", []blockState{state}, func(s blockState) []string {
		return append([]string{s.Kind, s.Subject}, s.cells()...)
	})
}
