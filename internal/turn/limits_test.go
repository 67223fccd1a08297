package turn_test

import (
	"fmt"
	"testing"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/rig"
)

func TestATurnHasALimitOfSteps(t *testing.T) {
	rig.Each(t, func(t *testing.T, s rig.Site) {
		var j journal
		n := newNode(t, s, setup{}, func(c ctx, turn *wg.Turn, _ string) (string, error) {
			_, _, _ = wg.Await[int](c, turn, "go", 0)
			_, _ = j.step(c, turn, "the last")
			return j.step(c, turn, "one too many")
		})
		id := n.start("")
		n.reaches(id, wg.TurnWaiting)
		columns, values := "", ""
		if !s.IsSQLite() {
			columns, values = ", tenant", ", tenant"
		}
		s.Exec(t, fmt.Sprintf(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
			INSERT INTO %s (turn, name, kind, state, key, error, result, created_at%s)
			SELECT turn, 'filler ' || i, 'step', 'done', '', '', '', created_at%s FROM n, %[2]s`,
			driver.MaxSteps-2, s.Table("turn_steps"), columns, values))
		n.signal(id, "go", 1)
		n.parks(id, "code", "10,000 steps")
		j.is(t, "the last")
		is(t, n.SignalTurn(t.Context(), acme, id, "more", 1), wg.ErrTurnState)
	})
}
