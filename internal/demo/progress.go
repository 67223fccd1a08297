package demo

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/operator"
)

// progress leaves out the turn's errors, which are for operators.
type progress struct {
	ID        string              `json:"id"`
	State     writegate.TurnState `json:"state"`
	Text      string              `json:"text"`
	CreatedAt time.Time           `json:"created_at"`
	Steps     []step              `json:"steps"`
}

type step struct {
	Name  string `json:"name"`
	State string `json:"state"`
}

type oneAnnouncement struct {
	inGuild
	ID string `json:"-" path:"id"`
}

type latestAnnouncements struct {
	Announcements []progress `json:"announcements"`
}

func (a *App) mountProgress() error {
	one := guildRead(a, "guild.announcement.read", func(ctx context.Context, c *writegate.Call, in oneAnnouncement) (progress, error) {
		return a.progressOf(ctx, c.Tenant(), in.ID)
	})
	return errors.Join(
		mount(a, "GET /api/guilds/{guildID}/announcements/{id}", http.StatusOK, one, append([]error{writegate.CodeNotFound}, managerErrors...)...),
		mount(a, "GET /api/guilds/{guildID}/announcements", http.StatusOK, guildRead(a, "guild.announcement.list", a.listAnnouncements), managerErrors...),
	)
}

func (a *App) listAnnouncements(ctx context.Context, c *writegate.Call, _ inGuild) (latestAnnouncements, error) {
	turns, _, err := operator.New(a.gate).ListTurns(ctx, operator.TurnQuery{TurnFilter: operator.TurnFilter{Tenant: c.Tenant(), Name: announceTurn}, Limit: 5})
	list := make([]progress, len(turns))
	for i := 0; i < len(turns) && err == nil; i++ {
		list[i], err = a.progressOf(ctx, c.Tenant(), turns[i].ID)
	}
	return latestAnnouncements{list}, err
}

func (a *App) progressOf(ctx context.Context, guild, id string) (progress, error) {
	turn, err := operator.New(a.gate).ShowTurn(ctx, operator.TurnFilter{Tenant: guild, Name: announceTurn, ID: id})
	if err != nil {
		return progress{}, err
	}
	var in announcement
	err = json.Unmarshal(turn.Input, &in)
	p := progress{ID: turn.ID, State: turn.State, Text: in.Text, CreatedAt: turn.CreatedAt, Steps: []step{}}
	if p.State == writegate.TurnCancelled {
		p.State = writegate.TurnFailed
	}
	for _, s := range turn.Steps {
		p.Steps = append(p.Steps, step{s.Name, s.State})
	}
	return p, err
}
