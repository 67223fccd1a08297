package admintest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
)

// FillAudit writes n audit rows over the time before now, past the gate as another release's
// node would. They have four actions, some refusals and failures, and a third are tenant-0's.
func FillAudit(t testing.TB, s testkit.Site, n, tenants int, over time.Duration) {
	t.Helper()
	column, at := "created_at", fmt.Sprintf("%d + cast(i AS bigint) * %d", time.Now().Add(-over).UnixMicro(), over.Microseconds()/int64(n))
	if !s.IsSQLite() {
		column, at = "at", "to_timestamp(("+at+") / 1e6)"
	}
	s.Exec(t, fmt.Sprintf(`
		WITH RECURSIVE numbers (i, r) AS (SELECT 1, cast(1 AS bigint) UNION ALL SELECT i + 1, r * 48271 %% 2147483647 FROM numbers WHERE i < %d)
		INSERT INTO %s (%s, tenant, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash)
		SELECT %s, 'tenant-' || CASE WHEN r %% 101 < 33 THEN 0 ELSE r / 7 %% %d END, 'r' || i,
			CASE WHEN r %% 13 < 6 THEN 'note.edit' WHEN r %% 13 < 10 THEN 'note.create' WHEN r %% 13 < 12 THEN 'member.invite' ELSE 'billing.plan.change' END,
			'user', 'u1', '', '', CASE WHEN r %% 23 < 3 THEN 'denied' WHEN r %% 23 < 5 THEN 'failed' ELSE 'committed' END,
			CASE r %% 23 WHEN 0 THEN 'forbidden' WHEN 1 THEN 'forbidden' WHEN 2 THEN 'blocked' WHEN 3 THEN 'revision_conflict' WHEN 4 THEN 'internal_error' ELSE '' END, '', ''
		FROM numbers`, n, s.Table("audit"), column, at, tenants))
}

// Conversation returns the id of a waiting turn that has received a message, run two
// branches and joined a child, and has another message unread. It works once.
func (tr *Trouble) Conversation(t testing.TB, tenant string) string {
	t.Helper()
	child, err := writegate.DefineTurn(tr.Gate, writegate.TurnSpec[int, int]{Name: "research", Run: func(ctx context.Context, turn *writegate.Turn, n int) (int, error) {
		return n, writegate.Sleep(ctx, turn, "read", 50*time.Millisecond)
	}})
	testkit.Must(t, err)
	joined := make(chan struct{}, 8)
	chat, err := writegate.DefineTurn(tr.Gate, writegate.TurnSpec[string, int]{Name: "chat", Run: func(ctx context.Context, turn *writegate.Turn, _ string) (int, error) {
		if _, _, err := writegate.Receive[string](ctx, turn, "question", 0); err != nil {
			return 0, err
		}
		if _, err := writegate.Each(ctx, turn, "tools", []int{0, 1}, 2, func(ctx context.Context, turn *writegate.Turn, n int) (int, error) {
			return writegate.Step(ctx, turn, "call", func(context.Context) (int, error) { return n, nil })
		}); err != nil {
			return 0, err
		}
		id, err := child.Spawn(ctx, turn, "delegate", 1, writegate.StartOptions{})
		if err == nil {
			_, err = child.Join(ctx, turn, "findings", id)
		}
		if err != nil {
			return 0, err
		}
		joined <- struct{}{}
		return 0, writegate.Sleep(ctx, turn, "follow up", time.Hour)
	}})
	testkit.Must(t, err)
	say, err := writegate.Define(tr.Gate, writegate.Spec[string, string]{
		Name: "chat.say", Authorize: writegate.Anyone[string],
		Execute: func(ctx context.Context, c *writegate.Call, text string) (string, error) {
			return chat.Deliver(ctx, c, "ada", text)
		},
	})
	testkit.Must(t, err)
	deliver := func(text string) string {
		res, err := say.Do(t.Context(), writegate.Request{Actor: writegate.User("ada"), Tenant: tenant}, text)
		testkit.Must(t, err)
		return res.Value
	}
	id := deliver("Do you have it in red?")
	deliver("And in blue?")
	testkit.Receive(t, "the child's end", joined)
	tr.Await(t, id, writegate.TurnWaiting)
	deliver("Hello?")
	return id
}
