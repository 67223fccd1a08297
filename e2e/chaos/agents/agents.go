// Package agents adds conversations, branches, children, cancels and schedules to the
// service. It is apart from package service, which must compile against a release.
package agents

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/service"
)

// The turns, beside those of package service.
const (
	BranchesTurn = "branches"
	ParentTurn   = "parent"
	TickTurn     = "tick"
)

// The verbs of the actions. A tenant has one conversation, one order key and one schedule.
const (
	Deliver       = "deliver"
	StartBranches = "start-branches"
	StartParent   = "start-parent"
	CancelJob     = "cancel-job"
	CancelParent  = "cancel-parent"
	CancelChat    = "cancel-chat"
	Schedule      = "schedule"
	Unschedule    = "unschedule"
)

// The kinds of entry, beside those of package service.
const (
	// Gathered has the results of Each, and Joined a child's result or ChildFailed.
	Gathered = "gathered"
	Joined   = "joined"
	// Ticked has the tick's time in Unix milliseconds.
	Ticked = "ticked"
	// Aborted is OnAbort's last. Its detail is Refund if it gave a credit back.
	Aborted = "aborted"

	ChildFailed = "failed"
	Refund      = "refund"
)

// The names of a parent's children. The held one waits for approval, and exists only
// if the parent's job has Approval or Fail.
const (
	HeldChild    = "held"
	SoundChild   = "sound"
	FailingChild = "failing"
)

// TickEvery is the interval of each schedule. Missed ticks are all made up.
const TickEvery = time.Second

const (
	key             = "the key"
	messagesPerTurn = 3
)

// Items are those of Each.
func Items() []string { return []string{"a", "b", "c"} }

type (
	job      = service.Job
	turnType = writegate.TurnType[job, string]
)

type agents struct {
	service.Host
	job *turnType
}

// Define is a service.Agents.
func Define(h service.Host) (err error) {
	a := &agents{Host: h}
	define := func(name string, part, onAbort service.Part) *turnType {
		spec := h.Spec(name, part)
		spec.OnAbort = func(ctx context.Context, t *writegate.Turn, j job, _ error) error { return onAbort(ctx, t, j) }
		tt, mistake := writegate.DefineTurn(h.Gate, spec)
		err = errors.Join(err, mistake)
		return tt
	}
	a.job = define(service.JobTurn, h.Work, refund)
	chat, tick := define(service.ChatTurn, a.chat, abortChat), define(TickTurn, a.tick, refund)
	branches, parent := define(BranchesTurn, a.branches, refund), define(ParentTurn, a.parent, refund)
	if err != nil {
		return err
	}
	return errors.Join(
		h.MountRefusing(writegate.CommitAnd(writegate.CodeNotFound)),
		h.Starter(service.StartJob, a.job, key), h.Starter(StartBranches, branches, ""), h.Starter(StartParent, parent, ""),
		h.Action(CancelJob, cancel(a.job)), h.Action(CancelParent, cancel(parent)), h.Action(CancelChat, cancelCurrent(chat)),
		h.Action(Deliver, func(ctx context.Context, c *writegate.Call, j job) (string, error) {
			return chat.Deliver(ctx, c, key, j)
		}),
		h.Action(Schedule, func(ctx context.Context, c *writegate.Call, j job) (string, error) {
			return "", tick.Schedule(ctx, c, key, j, writegate.Schedule{Cron: "@every " + TickEvery.String(), CatchUp: 1000})
		}),
		h.Action(Unschedule, func(ctx context.Context, c *writegate.Call, _ job) (string, error) {
			return "", tick.Unschedule(ctx, c, key)
		}),
	)
}

type action = func(context.Context, *writegate.Call, job) (string, error)

// cancel returns no turn if the target had ended.
func cancel(tt *turnType) action {
	return func(ctx context.Context, c *writegate.Call, j job) (string, error) {
		err := tt.CancelIn(ctx, c, j.Target)
		if errors.Is(err, writegate.ErrTurnState) {
			return "", nil
		}
		return j.Target, err
	}
}

// cancelCurrent spares a turn that has not run: it would get no OnAbort, so nothing would note its input.
func cancelCurrent(chat *turnType) action {
	return func(ctx context.Context, c *writegate.Call, _ job) (string, error) {
		id, ran, err := chat.Current(ctx, c, key)
		if ran {
			err = c.Tx().QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM journal WHERE turn = $1 AND kind = $2)", id, service.Charged).Scan(&ran)
		}
		if err != nil || !ran {
			return "", err
		}
		return cancel(chat)(ctx, c, job{Target: id})
	}
}

// refund pauses first, so that faults and a turn that does not wait for it find it under way.
func refund(ctx context.Context, t *writegate.Turn, j job) error {
	e := service.Entry{Kind: Aborted, Name: j.Name}
	if _, charged, err := writegate.Recorded[bool](t, service.ChargeStep); err != nil {
		return err
	} else if charged {
		e.Detail = Refund
	}
	if err := writegate.Sleep(ctx, t, service.AgentStep+"pause", 50*time.Millisecond); err != nil {
		return err
	}
	return service.Note(ctx, t, service.AgentStep+"refund", e)
}

func receiveStep(n int) string { return fmt.Sprint(service.AgentStep, "receive-", n) }

// chat ends early and often, so that many messages meet a turn that is ending.
func (a *agents) chat(ctx context.Context, t *writegate.Turn, j job) error {
	err := a.Answer(ctx, t, j)
	for n, more := 1, true; n < messagesPerTurn && more && err == nil; n++ {
		if j, more, err = writegate.Receive[job](ctx, t, receiveStep(n), 200*time.Millisecond); more {
			err = service.Take(ctx, t, n, j)
		}
	}
	return err
}

// abortChat notes a message that Run was given, but was cancelled before it noted.
func abortChat(ctx context.Context, t *writegate.Turn, j job) error {
	for n := range messagesPerTurn {
		message, given, err := j, true, error(nil)
		if n > 0 {
			if message, given, err = writegate.Recorded[job](t, receiveStep(n)); err != nil {
				return err
			}
		}
		_, noted, err := writegate.Recorded[bool](t, service.TakeStep(n))
		if err == nil && given && !noted {
			err = service.Take(ctx, t, n, message)
		}
		if err != nil {
			return err
		}
	}
	return refund(ctx, t, j)
}

// branches gives each item the result "item+item", or "item+" if its plain effect was in doubt and skipped.
func (a *agents) branches(ctx context.Context, t *writegate.Turn, j job) error {
	results, err := writegate.Each(ctx, t, service.AgentStep+"each", Items(), 2, func(ctx context.Context, t *writegate.Turn, item string) (string, error) {
		deduping, plain := a.BranchEffect(t, service.DedupingStep, item), a.BranchEffect(t, service.PlainStep, item)
		deduping.DedupeWindow, plain.OnDoubt = 24*time.Hour, writegate.Skip
		first, err := writegate.Perform(ctx, t, service.DedupingStep, deduping)
		// The first branch ends last, and on a replay.
		if err == nil && item == Items()[0] {
			err = writegate.Sleep(ctx, t, "pause", 200*time.Millisecond)
		}
		if err != nil {
			return "", err
		}
		second, err := writegate.Perform(ctx, t, service.PlainStep, plain)
		return first + "+" + second, err
	})
	if err != nil {
		return err
	}
	return service.Note(ctx, t, service.AgentStep+"gather", service.Entry{Kind: Gathered, Name: j.Name, Detail: strings.Join(results, " ")})
}

// Children returns the jobs of a parent's children.
func Children(parent service.Job) []service.Job {
	children := []job{{Name: SoundChild}, {Name: FailingChild, Fail: true}}
	if parent.Approval || parent.Fail {
		children = append(children, job{Name: HeldChild, Approval: true})
	}
	return children
}

// parent joins its children, but one that is to fail leaves the held child waiting.
func (a *agents) parent(ctx context.Context, t *writegate.Turn, j job) (err error) {
	ids := map[string]string{}
	for _, child := range Children(j) {
		if ids[child.Name], err = a.job.Spawn(ctx, t, service.AgentStep+"spawn-"+child.Name, child, writegate.StartOptions{}); err != nil {
			return err
		}
	}
	for _, child := range Children(j) {
		if child.Approval && j.Fail {
			continue
		}
		result, err := a.job.Join(ctx, t, service.AgentStep+"join-"+child.Name, ids[child.Name])
		if errors.Is(err, writegate.ErrTurnFailed) {
			result, err = ChildFailed, nil
		}
		if err == nil {
			err = service.Note(ctx, t, service.AgentStep+"note-"+child.Name, service.Entry{Kind: Joined, Name: child.Name, Detail: result})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *agents) tick(ctx context.Context, t *writegate.Turn, j job) error {
	e := service.Entry{Kind: Ticked, Name: j.Name, Detail: strconv.FormatInt(t.ScheduledAt().UnixMilli(), 10)}
	if err := service.Note(ctx, t, service.AgentStep+"tick", e); err != nil {
		return err
	}
	return a.Work(ctx, t, j)
}
