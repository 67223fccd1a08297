package service

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/writegate/writegate"
)

// journal takes the type of a column that counts up. Of two rows, one of which was
// written after the other's commit, the later has the higher number.
const journal = `CREATE TABLE journal (number %s PRIMARY KEY, tenant text NOT NULL, turn text NOT NULL,
	kind text NOT NULL, name text NOT NULL, detail text NOT NULL);`

// The turns that a release can run too, and the receiver that a job's long step calls as it begins and ends.
const (
	JobTurn    = "job"
	ChatTurn   = "chat"
	WorkReport = "work"
)

// AgentStep begins the names of the agents' steps, so that a fault can aim at them.
const AgentStep = "agent-"

// ChargeStep is the first step of each agent.
const ChargeStep = AgentStep + "charge"

// The kinds of entry that a release can write too. An action's kind is its verb.
const (
	StartJob = "start-job"
	Charged  = "charged"
	Taken    = "taken"
	Finished = "finished"
)

// Job is the input of the agents' actions and turns. Its name is an action's idempotency key.
type Job struct {
	Name string
	// Approval has the turn wait for a signal, and Fail has it fail in the end.
	Approval, Fail bool
	// Work is the length of a step that ignores its context.
	Work time.Duration
	// Target is the turn to cancel.
	Target string
}

// Entry is a row of the journal, which the agents' actions and TxSteps write.
type Entry struct {
	Number                           int64
	Tenant, Turn, Kind, Name, Detail string
}

// Fields are the columns of the table journal.
func (e *Entry) Fields() []any {
	return []any{&e.Number, &e.Tenant, &e.Turn, &e.Kind, &e.Name, &e.Detail}
}

// Write adds the entry, which gets its number.
func (e Entry) Write(ctx context.Context, db writegate.DB) error {
	_, err := db.Tx().ExecContext(ctx, "INSERT INTO journal (tenant, turn, kind, name, detail) VALUES ($1, $2, $3, $4, $5)",
		e.Tenant, e.Turn, e.Kind, e.Name, e.Detail)
	return err
}

// Note is a TxStep that writes an entry of the turn.
func Note(ctx context.Context, t *writegate.Turn, step string, e Entry) error {
	e.Tenant, e.Turn = t.Tenant(), t.ID()
	_, err := writegate.TxStep(ctx, t, step, func(ctx context.Context, db writegate.DB) (bool, error) { return true, e.Write(ctx, db) })
	return err
}

// TakeStep names the step that notes a turn's nth message. Its input is message 0.
func TakeStep(n int) string { return fmt.Sprint(AgentStep, "take-", n) }

// Take notes a turn's nth message.
func Take(ctx context.Context, t *writegate.Turn, n int, message Job) error {
	return Note(ctx, t, TakeStep(n), Entry{Kind: Taken, Name: message.Name})
}

// Host is the service as its agents see it.
type Host struct {
	Gate *writegate.Gate
	s    *service
	mux  *http.ServeMux
}

// Agents defines a node's agents. Package agents has those of the working tree.
type Agents func(Host) error

// Part is what an agent does beside a job's steps.
type Part func(context.Context, *writegate.Turn, Job) error

// Spec returns a turn that charges a credit, does its part, and returns the job's name.
func (h Host) Spec(name string, part Part) writegate.TurnSpec[Job, string] {
	return writegate.TurnSpec[Job, string]{
		Name: name, Attempts: 1000, Crashes: 1000, Backoff: 50 * time.Millisecond, MaxBackoff: time.Second,
		Run: func(ctx context.Context, t *writegate.Turn, j Job) (string, error) {
			if err := Note(ctx, t, ChargeStep, Entry{Kind: Charged, Name: j.Name}); err != nil {
				return "", err
			}
			if err := part(ctx, t, j); err != nil {
				return "", err
			}
			if j.Fail {
				return "", writegate.Permanent(errors.New("it was told to fail"))
			}
			return j.Name, Note(ctx, t, AgentStep+"finish", Entry{Kind: Finished, Name: j.Name})
		},
	}
}

// Work is the part of a plain job.
func (h Host) Work(ctx context.Context, t *writegate.Turn, j Job) (err error) {
	if j.Approval {
		_, _, err = writegate.Await[bool](ctx, t, approvalSignal, 0)
	}
	if err != nil || j.Work == 0 {
		return err
	}
	_, err = writegate.Step(ctx, t, AgentStep+"work", func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), j.Work+h.s.config.Timeout)
		defer cancel()
		report := Letter{Tenant: t.Tenant(), Key: t.ID(), Request: j.Name, Node: h.s.config.Index}
		began := h.s.post(ctx, WorkReport, report)
		time.Sleep(j.Work)
		return true, errors.Join(began, h.s.post(ctx, WorkReport, report))
	})
	return err
}

// Answer is the part of a chat that takes only its input.
func (h Host) Answer(ctx context.Context, t *writegate.Turn, j Job) error {
	if err := Take(ctx, t, 0, j); err != nil {
		return err
	}
	return h.Work(ctx, t, j)
}

// BranchEffect sends the text to a receiver, and returns it.
func (h Host) BranchEffect(t *writegate.Turn, receiver, text string) writegate.Effect[string] {
	return writegate.Effect[string]{
		Timeout: h.s.config.Timeout,
		Send: func(ctx context.Context, a writegate.Attempt) (string, error) {
			return text, h.s.post(ctx, receiver, Letter{Tenant: t.Tenant(), Key: a.Key, Request: text, Node: h.s.config.Index, Branch: true})
		},
	}
}

// Action serves POST /agents/verb. It writes an entry with the turn that do returns, and
// does so last, under the locks that do has taken.
func (h Host) Action(verb string, do func(context.Context, *writegate.Call, Job) (turn string, err error)) error {
	spec := anyone(h.s, "agents."+verb, func(ctx context.Context, c *writegate.Call, j Job) (string, error) {
		turn, err := do(ctx, c, j)
		if err != nil {
			return "", err
		}
		return turn, Entry{Tenant: c.Tenant(), Turn: turn, Kind: verb, Name: j.Name}.Write(ctx, c)
	})
	spec.Idempotency = &writegate.Idempotency[Job]{Required: true, Life: ClaimLife}
	return mount(h.Gate, h.mux, "POST /agents/"+verb, spec)
}

// Starter serves an action that starts the turn. A tenant's turns with that order key run one at a time.
func (h Host) Starter(verb string, tt *writegate.TurnType[Job, string], orderKey string) error {
	return h.Action(verb, func(ctx context.Context, c *writegate.Call, j Job) (string, error) {
		return tt.Start(ctx, c, j, writegate.StartOptions{OrderKey: orderKey})
	})
}

// ReleasedAgents has jobs and chats as they were before they had an OnAbort, a parent or a Receive.
func ReleasedAgents(h Host) error {
	job, err := writegate.DefineTurn(h.Gate, h.Spec(JobTurn, h.Work))
	if err != nil {
		return err
	}
	h.mux.HandleFunc("POST /cancel/{turn}", func(w http.ResponseWriter, r *http.Request) {
		answer(func(ctx context.Context) (bool, error) {
			return true, job.Cancel(ctx, r.Header.Get("X-Tenant"), r.PathValue("turn"))
		})(w, r)
	})
	_, err = writegate.DefineTurn(h.Gate, h.Spec(ChatTurn, h.Answer))
	return errors.Join(err, h.Starter(StartJob, job, ""), h.MountRefusing(nil))
}
