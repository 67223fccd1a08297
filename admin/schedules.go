package admin

import (
	"context"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/operator"
)

type scheduleQuery struct {
	Tenant string `json:"-" query:"tenant"`
	Name   string `json:"-" query:"name"`
	paging
}

type scheduleList struct {
	Schedules []operator.Schedule `json:"schedules"`
	Next      string              `json:"next"`
}

func (s *server) mountSchedules() {
	change(s, "schedules.remove", read(s, "schedules", s.listSchedules), func(ctx context.Context, c *writegate.Call, id operator.ScheduleID) (changed, error) {
		if found, err := s.desk.For(c).RemoveSchedule(ctx, id); !found {
			return counted(0, "", "schedule"), err
		}
		return changed{1, "Removed the schedule " + id.Name + "."}, nil
	})
}

func (s *server) listSchedules(ctx context.Context, _ *writegate.Call, in scheduleQuery) (scheduleList, error) {
	f := notation.Turns(in.Tenant, in.Name, "")
	list, next, err := s.desk.ListSchedules(ctx, operator.ScheduleQuery{Tenant: f.Tenant, AllTenants: f.AllTenants, Name: f.Name, Cursor: in.Cursor, Limit: in.limit()})
	return scheduleList{orEmpty(list), next}, err
}
