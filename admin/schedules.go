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
	page := read(s, "schedules", func(ctx context.Context, _ *writegate.Call, in scheduleQuery) (scheduleList, error) {
		f := notation.Turns(in.Tenant, in.Name, "")
		list, next, err := s.desk.ListSchedules(ctx, operator.ScheduleQuery{Tenant: f.Tenant, AllTenants: f.AllTenants, Name: f.Name, Cursor: in.Cursor, Limit: in.limit()})
		return scheduleList{orEmpty(list), next}, err
	})
	change(s, "schedules.remove", page, func(ctx context.Context, c *writegate.Call, id operator.ScheduleID) (changed, error) {
		if found, err := s.desk.For(c).RemoveSchedule(ctx, id); !found {
			return changed{}, err
		}
		return changed{1}, nil
	})
}
