package admin_test

import (
	"testing"

	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/admintest"
	"github.com/writegate/writegate/operator"
)

func TestSchedulesAreListedAndRemoved(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		v := visit(t, admintest.NewHost(t, s), "owner")
		admintest.Schedule(t, s, "acme", "<b>ada")
		admintest.Schedule(t, s, "globex", "")
		shows(t, v.Get(t, "schedules"), 200, "&lt;b&gt;ada", "30 7 * * *", "Europe/Berlin", "no running node defines this turn")
		listed := fetch[struct{ Schedules []operator.Schedule }](v, "schedules?tenant=globex").Schedules
		testkit.Equal(t, "listed", len(listed) == 1 && listed[0].Tenant == "globex", true)
		v.Get(t, "api/schedules?cursor=nonsense").Want(t, 400, "input_invalid")

		v.changes("1", "schedules.remove", `{"tenant":"acme","name":"digest","key":"<b>ada"}`)
		v.changes("0", "schedules.remove", `{"name":"digest","service":true}`)
		shows(t, v.submit("schedules.remove", "tenant=globex&name=digest&key=&service=false"), 303)
		shows(t, v.Get(t, "schedules"), 200, "No schedule matches")
		testkit.Equal(t, "audit rows", s.Count(t, s.Table("audit")+` WHERE action = 'writegate.schedule.remove' AND actor_id = 'owner'`), 2)
	})
}
