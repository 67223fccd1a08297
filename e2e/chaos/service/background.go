package service

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/operator"
)

// The steps of an announcement, in order. An effect has its receiver's name.
const (
	DedupingStep = "to-deduping"
	PlainStep    = "to-plain"
	ReceiptStep  = "save-receipt"
)

// Sink is the receiver of events.
const Sink = "sink"

// Letter is an effect as its receiver gets it.
type Letter struct {
	Tenant, Key, Request string
	Node                 int
	// Branch says that a branch of an agent sent it.
	Branch bool
}

// AnnounceTurn is the turn that a write starts.
const AnnounceTurn = "announce"

const approvalSignal = "approval"

// announcement is the input of a turn.
type announcement struct {
	Request  string
	Approval bool
}

func (s *service) runAnnouncement(ctx context.Context, t *writegate.Turn, in announcement) (bool, error) {
	if _, err := writegate.Perform(ctx, t, DedupingStep, s.effect(t, DedupingStep, in.Request, 24*time.Hour)); err != nil {
		return false, err
	}
	if in.Approval {
		if _, _, err := writegate.Await[bool](ctx, t, approvalSignal, 0); err != nil {
			return false, err
		}
	}
	if _, err := writegate.Perform(ctx, t, PlainStep, s.effect(t, PlainStep, in.Request, 0)); err != nil {
		return false, err
	}
	return writegate.TxStep(ctx, t, ReceiptStep, func(ctx context.Context, db writegate.DB) (bool, error) {
		_, err := db.Tx().ExecContext(ctx, "INSERT INTO receipts VALUES ($1, $2)", t.Tenant(), in.Request)
		return true, err
	})
}

func (s *service) effect(t *writegate.Turn, receiver, request string, window time.Duration) writegate.Effect[bool] {
	return writegate.Effect[bool]{
		DedupeWindow: window, Timeout: s.config.Timeout,
		Send: func(ctx context.Context, a writegate.Attempt) (bool, error) {
			return true, s.post(ctx, receiver, Letter{Tenant: t.Tenant(), Key: a.Key, Request: request, Node: s.config.Index})
		},
	}
}

// Publish makes the service its own sink.
func (s *service) Publish(ctx context.Context, m writegate.Message) error {
	return s.post(ctx, Sink, m)
}

func (s *service) post(ctx context.Context, receiver string, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.config.Receivers+"/"+receiver, bytes.NewReader(body))
	if err != nil {
		return err
	}
	// On a fresh connection net/http never repeats a request.
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return writegate.NotSent(fmt.Errorf("the receiver answered %s", resp.Status))
	}
	return nil
}

// Status says what background work is left.
type Status struct {
	Sinks         int
	Events, Turns int64
}

func (s *service) status(ctx context.Context) (Status, error) {
	backlog, err := operator.New(s.gate).EventBacklog(ctx)
	if err != nil {
		return Status{}, err
	}
	left := Status{Sinks: len(backlog.Sinks), Events: backlog.Unnumbered}
	for _, sink := range backlog.Sinks {
		left.Events += sink.Events
	}
	counts, err := operator.New(s.gate).CountTurns(ctx, operator.TurnFilter{AllTenants: true})
	by := counts.ByState
	left.Turns = int64(by[writegate.TurnPending] + by[writegate.TurnRunning] + by[writegate.TurnWaiting])
	return left, err
}

// turns lists what an operator would see.
func (s *service) turns(ctx context.Context) (all []operator.Turn, err error) {
	q := operator.TurnQuery{TurnFilter: operator.TurnFilter{AllTenants: true}, Limit: 1000}
	for {
		page, next, err := operator.New(s.gate).ListTurns(ctx, q)
		all, q.Cursor = append(all, page...), next
		if err != nil || next == "" {
			return all, err
		}
	}
}

func answer[T any](get func(context.Context) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if value, err := get(r.Context()); err != nil {
			httpgate.Problem(w, err)
		} else {
			httpgate.JSON(w, http.StatusOK, value)
		}
	}
}
