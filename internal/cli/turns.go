package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/operator"
)

type turnsCommand struct {
	format  `embed:""`
	List    turnsList    `cmd:"" default:"withargs" help:"List turns, newest first."`
	Show    turnsShow    `cmd:"" help:"Show a turn with its steps and attempts."`
	Retry   turnsRetry   `cmd:"" help:"Run parked or failed turns again. Nothing that may have been sent is repeated."`
	Cancel  turnsCancel  `cmd:"" help:"End turns that have not finished. For one that is aborting, give up its hanging step or its OnAbort."`
	Proceed turnsProceed `cmd:"" help:"Let diverged turns go on. An effect or TxStep that was only renamed is repeated."`
	Resolve turnsResolve `cmd:"" help:"Decide about effects in doubt."`
}

type turnFilter struct {
	Tenant string `help:"Only this tenant; '(none)' for turns without one."`
	Name   string `help:"Only turns of this name."`
	State  string `help:"pending, running, waiting, in_doubt, parked, done, failed or cancelled."`
}

func (f turnFilter) filter() operator.TurnFilter { return notation.Turns(f.Tenant, f.Name, f.State) }

type turnsList struct {
	turnFilter `embed:""`
	paging     `embed:""`
}

const turnHeader = "ID TENANT NAME STATE REASON STARTED STEP ERROR"

func turnCells(t operator.Turn) []string {
	if t.RunningStep != "" {
		t.Step, t.Error = fmt.Sprintf("%s (for %v)", t.RunningStep, t.RunningFor.Round(time.Second)), ""
	}
	state := string(t.State)
	if t.Aborting != "" {
		state += " (aborting)"
	}
	return []string{t.ID, t.Tenant, t.Name, state, t.Reason, timeCell(t.CreatedAt), t.Step, t.Error}
}

func (c *turnsList) Run(ctx context.Context, in *invocation, parent *turnsCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		list, next, err := desk.ListTurns(ctx, operator.TurnQuery{TurnFilter: c.filter(), Cursor: c.Cursor, Limit: c.Limit})
		if err != nil {
			return err
		}
		return printPage(in, parent.format, "turns", list, next, turnHeader, turnCells)
	})
}

type turnsShow struct {
	ID string `arg:"" help:"The turn's id."`
}

func (c *turnsShow) Run(ctx context.Context, in *invocation, parent *turnsCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		t, err := desk.ShowTurn(ctx, operator.TurnFilter{AllTenants: true, ID: c.ID})
		switch {
		case err != nil:
			return turnError(c.ID, err)
		case parent.JSON:
			return printJSON(in.stdout, t)
		}
		return printTurn(in, t)
	})
}

func printTurn(in *invocation, t operator.TurnDetail) error {
	if err := printTable(in.stdout, turnHeader, []operator.Turn{t.Turn}, turnCells); err != nil {
		return err
	}
	printf(in.stdout, "\nInput:  %s\nResult: %s\n", cell(notation.JSON(t.Input)), cell(notation.JSON(t.Result)))
	for _, fact := range [][2]string{{"Aborting", string(t.Aborting)}, {"Cause", t.Cause}, {"Conversation", t.Conversation}, {"Parent", t.Parent}} {
		if fact[1] != "" {
			printf(in.stdout, "%s: %s\n", fact[0], cell(fact[1]))
		}
	}
	if t.Priority != 0 {
		printf(in.stdout, "Priority: %d\n", t.Priority)
	}
	printf(in.stdout, "\n")
	var lines [][]string
	for _, s := range t.Steps {
		lines = append(lines, []string{s.Name, s.Kind, s.State, timeCell(s.At), s.Key, s.Error + notation.JSON(s.Result)})
		for _, a := range s.Attempts {
			lines = append(lines, []string{"  attempt " + strconv.Itoa(a.Number), "", a.Outcome, timeCell(a.At), "", a.Error})
		}
	}
	if len(t.Unread) > 0 {
		defer printf(in.stderr, "\nThe turn cannot use the result of %q. To give it another:\n"+
			"  writegate turns resolve sent %s --step STEP --result JSON\n", t.Unread, t.ID)
	}
	if len(t.Doubts) > 1 || len(t.Doubts) == 1 && t.State != writegate.TurnInDoubt {
		defer printf(in.stderr, "Add --step with one of %q.\n", t.Doubts)
	}
	if len(t.Doubts) > 0 {
		// The number keeps a line that is run again from deciding about a later attempt.
		target := t.ID + " --attempt N"
		for _, s := range t.Steps {
			if len(t.Doubts) == 1 && s.Name == t.Doubts[0] {
				target = fmt.Sprint(t.ID, " --attempt ", len(s.Attempts))
			}
		}
		defer printf(in.stderr, "\nLook for the effect at its receiver, then run one of:\n"+
			"  writegate turns resolve sent %[1]s    # if it did not arrive after all, it is lost\n"+
			"  writegate turns resolve resend %[1]s  # if it did arrive, the receiver may get it twice\n"+
			"  writegate turns resolve skip %[1]s    # go on without it\n", target)
	}
	return printTable(in.stdout, "STEP KIND STATE TIME KEY DETAIL", lines, func(line []string) []string { return line })
}

// turnTargets names the turns to change.
type turnTargets struct {
	IDs        []string `arg:"" optional:"" name:"id" help:"The turns' ids."`
	All        bool     `help:"Every turn that matches the filters, and whose state allows it."`
	Note       string   `help:"For the audit log."`
	turnFilter `embed:""`
	signed     `embed:""`
}

func (t turnTargets) Validate() error {
	if t.All == (len(t.IDs) > 0) {
		return errors.New("give either the turns' ids, or --all")
	}
	return nil
}

// change goes on past a turn that refuses, so that one stale id does not hold up the rest.
func (t turnTargets) change(ctx context.Context, in *invocation, f format, c operator.TurnChange) error {
	c.Note = t.Note
	return in.operate(ctx, func(desk *operator.Desk) error {
		desk, filter := desk.As(t.actor()), t.filter()
		if t.All {
			n, err := desk.ChangeTurns(ctx, filter, c)
			return f.printChanged(in, n, err)
		}
		var failures []error
		for _, filter.ID = range t.IDs {
			if err := desk.ChangeTurn(ctx, filter, c); err != nil {
				failures = append(failures, turnError(filter.ID, err))
			}
		}
		return f.printChanged(in, len(t.IDs)-len(failures), errors.Join(failures...))
	})
}

func turnError(id string, err error) error {
	switch {
	case errors.Is(err, writegate.CodeNotFound):
		return fmt.Errorf("no turn with the id %q matches", id)
	case errors.Is(err, store.ErrOutdated):
		return fmt.Errorf("that is not the latest attempt of turn %q; see `writegate turns show`", id)
	case errors.Is(err, writegate.ErrTurnState):
		return fmt.Errorf("the state of turn %q does not allow this; see `writegate turns show`", id)
	}
	return err
}

type turnsRetry struct {
	turnTargets `embed:""`
}

func (c *turnsRetry) Run(ctx context.Context, in *invocation, parent *turnsCommand) error {
	return c.change(ctx, in, parent.format, operator.TurnChange{Do: operator.RetryTurn})
}

type turnsCancel struct {
	turnTargets `embed:""`
}

func (c *turnsCancel) Run(ctx context.Context, in *invocation, parent *turnsCommand) error {
	return c.change(ctx, in, parent.format, operator.TurnChange{Do: operator.CancelTurn})
}

type turnsProceed struct {
	turnTargets `embed:""`
}

func (c *turnsProceed) Run(ctx context.Context, in *invocation, parent *turnsCommand) error {
	return c.change(ctx, in, parent.format, operator.TurnChange{Do: operator.ProceedTurn})
}

type turnsResolve struct {
	How         string `arg:"" enum:"sent,resend,skip" help:"sent: it arrived. resend: send it again, at the risk of a duplicate. skip: go on without it."`
	turnTargets `embed:""`
	Step        string `help:"Only this effect, if the turn or a branch has stopped at it, such as 'tools[2]/call'."`
	Attempt     int    `placeholder:"N" help:"Only if this is still the effect's latest attempt."`
	Result      string `placeholder:"JSON" help:"With sent: what the send would have returned."`
}

func (c *turnsResolve) Run(ctx context.Context, in *invocation, parent *turnsCommand) error {
	return c.change(ctx, in, parent.format, operator.TurnChange{Do: operator.TurnOp(c.How), Step: c.Step, Attempt: c.Attempt, Result: json.RawMessage(c.Result)})
}
