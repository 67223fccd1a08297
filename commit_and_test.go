package writegate_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/testkit"
)

const codeWrong wg.Code = "wrong_password"

var errWrong = wg.CommitAnd(wg.Deny(codeWrong).With("tries_left", 2))

func TestCommitAndCommitsAndReplaysTheRefusal(t *testing.T) {
	// A lease takes a call off PostgreSQL's short path.
	for name, lease := range map[string]*wg.Lease[note]{"plain": nil, "leased": {}} {
		t.Run(name, func(t *testing.T) {
			testkit.Each(t, func(t *testing.T, s testkit.Site) {
				g := s.Gate(t, wg.Config{Messages: map[string]map[wg.Code]string{"en": {codeWrong: "Wrong."}, "tr": {codeWrong: "Yanlış."}}})
				mail, err := wg.DefineTurn(g, wg.TurnSpec[int, int]{Name: "mail", Run: func(context.Context, *wg.Turn, int) (int, error) { return 0, nil }})
				testkit.Must(t, err)
				var ran trail
				hook := func(context.Context, *wg.Call, note, note) error { ran.add("a hook with the result"); return nil }
				a := define(t, g, spec{
					Lease: lease, Breaker: wg.Breaker[note]{Faults: 1}, Retry: wg.Retry{If: func(error) bool { return true }},
					Execute: func(ctx context.Context, c *wg.Call, n note) (note, error) {
						_, addErr := addNote(ctx, c, n)
						_, startErr := mail.Start(ctx, c, 1, wg.StartOptions{})
						c.AfterCommit(func(context.Context) error { ran.add("callback"); return nil })
						err := errors.Join(addErr, startErr, wg.Emit(c, wg.Event{Name: "login.failed"}), c.Invalidate("tries"), c.RecordChange("tries", 0, 1))
						return n, errors.Join(err, fmt.Errorf("logging in: %w", errWrong))
					},
					Transaction: wg.Transaction[note, note]{
						BeforeCommit: hook, AfterCommit: hook,
						AfterRollback: func(context.Context, *wg.Call, note, error) { ran.add("rollback") },
					},
					Events:     func(note, note) []wg.Event { ran.add("events"); return nil },
					Invalidate: func(note, note) []string { ran.add("tags"); return nil },
					Audit:      wg.Audit[note, note]{Changes: func(note, note) (any, error) { ran.add("changes"); return 1, nil }},
				})
				res, err := a.Do(t.Context(), keyed(alice, "k"), note{})
				e := testkit.Code(t, err, codeWrong)
				testkit.Equal(t, "answer", []any{e.Status, e.Message, res.Meta.Replayed}, []any{403, "Wrong.", false})

				h := httpgate.Handle(a).WithAuthenticator(func(*http.Request) (wg.Identity, error) {
					return wg.Identity{Actor: alice.Actor, Tenant: alice.Tenant}, nil
				})
				req, w := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil), httptest.NewRecorder()
				req.Header.Set("Idempotency-Key", "k")
				req.Header.Set("Accept-Language", "tr")
				h.ServeHTTP(w, req)
				testkit.Equal(t, "replay", []any{w.Code, w.Header().Get("Idempotent-Replayed")}, []any{403, "true"})
				testkit.Says(t, errors.New(w.Body.String()), `"code":"wrong_password"`, "Yanlış.", `"tries_left":2`, `"retryable":false`)
				refused(t, a, keyed(alice, "k"), note{Body: "other"}, wg.CodeIdempotencyConflict)

				ran.is(t, "callback")
				testkit.Equal(t, "notes, turns, and the event with the tags",
					[]int{s.Count(t, "notes"), s.Count(t, s.Table("turns")), s.Count(t, s.Table("outbox"))}, []int{1, 1, 2})
				rows := auditOf(t, g, "a")
				row := rows[len(rows)-1]
				testkit.Equal(t, "audit", []any{row.Outcome, row.Code, string(row.Changes)}, []any{"denied", codeWrong, `{"tries":{"after":1,"before":0}}`})

				// Without a key too, and the breaker has stayed closed.
				refused(t, a, alice, note{}, codeWrong)
				testkit.Equal(t, "notes", s.Count(t, "notes"), 2)
			})
		})
	}
}

// The first release replays an empty record as a success, and any other by json.Unmarshal.
func TestCommitAndStoresWhatTheReleaseCannotReplay(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		g := s.Gate(t, wg.Config{})
		for _, omit := range []bool{false, true} {
			a := define(t, g, spec{
				Name: fmt.Sprint(omit), Idempotency: &wg.Idempotency[note]{OmitResult: omit},
				Execute: failWith(wg.CommitAnd(errors.Join(wg.Invalid("a", "is hunter2"), wg.Invalid("b", "is odd")))),
			})
			first := refused(t, a, keyed(alice, "k"), note{}, wg.CodeInputInvalid)
			res, err := a.Do(t.Context(), keyed(alice, "k"), note{})
			again := testkit.Code(t, err, wg.CodeInputInvalid)
			testkit.Equal(t, "replay", []any{res.Meta.Replayed, again.Status, len(first.Fields), len(again.Fields) == 0}, []any{true, 400, 2, omit})

			table := map[bool]string{true: "writegate_results", false: "writegate.idempotency"}[s.IsSQLite()]
			stored := testkit.Value[[]byte](t, s, "SELECT result FROM "+table)
			testkit.Equal(t, "a success to the release", len(stored) == 0 || json.Unmarshal(stored, new(json.RawMessage)) == nil, false)
			testkit.Equal(t, "the text is stored", strings.Contains(string(stored), "hunter2"), !omit)
			s.Exec(t, "DELETE FROM "+table)
		}
	})
}

func TestCommitAndIsRefusedWhereItCannotHold(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		g := s.Gate(t, wg.Config{})
		check := func(context.Context, *wg.Call, note) error { return errWrong }
		for name, bad := range map[string]spec{
			"plain":     {Execute: failWith(wg.CommitAnd(errBoom))},
			"5xx":       {Execute: failWith(wg.CommitAnd(&wg.Error{Code: "down", Status: 502}))},
			"retryable": {Execute: failWith(wg.CommitAnd(wg.CodeResourceBusy))},
			"joined":    {Execute: failWith(errors.Join(errWrong, errBoom))},
			"authorize": {Authorize: check},
			"before":    {Transaction: wg.Transaction[note, note]{Before: check}},
			"late":      {Transaction: wg.Transaction[note, note]{BeforeCommit: func(context.Context, *wg.Call, note, note) error { return errWrong }}},
		} {
			bad.Name = name
			testkit.Says(t, refused(t, define(t, g, bad), alice, note{}, wg.CodeInternalError), "CommitAnd")
		}
		testkit.Says(t, g.System(t.Context(), "upkeep", func(context.Context, wg.DB) error { return errWrong }), "CommitAnd")
		refused(t, define(t, g, spec{Name: "swallowed", Execute: func(ctx context.Context, c *wg.Call, n note) (note, error) {
			_ = c.Emit(wg.Event{})
			return failWith(errWrong)(ctx, c, n)
		}}), alice, note{}, wg.CodeInternalError)
		refused(t, define(t, g, spec{
			Name: "read", Transaction: wg.Transaction[note, note]{ReadOnly: true},
			Execute: func(context.Context, *wg.Call, note) (note, error) { return note{}, errWrong },
		}), alice, note{}, codeWrong)
		testkit.Equal(t, "notes", s.Count(t, "notes"), 0)
		testkit.Must(t, wg.CommitAnd(nil))
	})
}

func TestCommitAndCommitsOnlyItsOwnAction(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		g := s.Gate(t, wg.Config{})
		inner := define(t, g, spec{Name: "inner", Execute: func(ctx context.Context, c *wg.Call, n note) (note, error) {
			return n, c.Savepoint(ctx, func(ctx context.Context) error {
				_, err := failWith(wg.CommitAnd(fmt.Errorf("%w: %w", codeWrong, errBoom)))(ctx, c, n)
				return err
			})
		}})
		e := refused(t, inner, alice, note{}, codeWrong)
		testkit.Equal(t, "the cause is kept", errors.Is(e, errBoom), true)
		for i, passed := range []error{e, e.Cause, fmt.Errorf("nested: %w", e)} {
			refused(t, define(t, g, spec{Name: fmt.Sprint("outer", i), Execute: failWith(passed)}), alice, note{}, codeWrong)
		}
		testkit.Equal(t, "notes", s.Count(t, "notes"), 1)

		runs := 0
		outside := define(t, g, spec{Name: "outside", Transaction: wg.Transaction[note, note]{None: true}, Execute: func(ctx context.Context, _ *wg.Call, n note) (note, error) {
			runs++
			_, err := inner.Do(ctx, alice, n)
			return n, wg.CommitAnd(err)
		}})
		refused(t, outside, keyed(alice, "k"), note{}, codeWrong)
		refused(t, outside, keyed(alice, "k"), note{}, codeWrong)
		testkit.Equal(t, "runs and notes", []int{runs, s.Count(t, "notes")}, []int{1, 2})
	})
}

func TestCommitAndFailsATxStep(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		g, failed := s.Gate(t, wg.Config{}), make(chan error, 100)
		tt, err := wg.DefineTurn(g, wg.TurnSpec[int, int]{Name: "step", Run: func(ctx context.Context, turn *wg.Turn, _ int) (int, error) {
			return wg.TxStep(ctx, turn, "add", func(ctx context.Context, db wg.DB) (int, error) {
				_, err := failWith(errWrong)(ctx, db.(*wg.Call), note{})
				return 0, err
			})
		}})
		testkit.Must(t, err)
		id, err := tt.StartAlone(t.Context(), "a", 0, wg.StartOptions{})
		testkit.Must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		go func() { failed <- g.Run(ctx) }()
		defer func() { cancel(); <-failed }()
		testkit.Eventually(t, "the step has failed", func() bool {
			status, _ := tt.Status(ctx, "a", id)
			return strings.Contains(status.Error, "CommitAnd")
		})
		testkit.Equal(t, "notes", s.Count(t, "notes"), 0)
	})
}
