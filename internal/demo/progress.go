package demo

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/operator"
)

// progress has a receiver's refusal, but leaves out the other errors, which are for operators.
type progress struct {
	ID        string              `json:"id"`
	State     writegate.TurnState `json:"state"`
	Text      string              `json:"text"`
	CreatedAt time.Time           `json:"created_at"`
	Steps     []step              `json:"steps"`
	// Remaining names the steps that have not begun.
	Remaining []string `json:"remaining"`
	Reason    string   `json:"reason,omitempty"`
}

type step struct {
	Name   string `json:"name"`
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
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
	switch p.Remaining = in.steps(); p.State { //nolint:exhaustive // The others need no reason.
	case writegate.TurnCancelled:
		p.State, p.Reason = writegate.TurnFailed, "An operator has cancelled it."
	case writegate.TurnParked:
		p.Reason = "The service cannot send it at the moment."
	}
	for _, s := range turn.Steps {
		p.Steps = append(p.Steps, step{s.Name, s.State, reasonOf(s, turn.State)})
		p.Remaining = slices.DeleteFunc(p.Remaining, func(name string) bool { return name == s.Name })
	}
	return p, err
}

// steps names the steps of deliver.
func (in announcement) steps() []string {
	names := []string{}
	if in.ChannelID != "" {
		names = append(names, postIn+in.ChannelID)
	}
	for _, to := range in.MailTo {
		names = append(names, mailTo+to)
	}
	return names
}

func reasonOf(s operator.TurnStep, turn writegate.TurnState) string {
	switch last := len(s.Attempts) - 1; {
	case s.State == "failed":
		return s.Error
	case s.State == "in_doubt":
		return "The receiver's answer was lost, so it may have arrived."
	case s.State == "skipped":
		return "It may have arrived, and an operator chose not to send it again."
	case s.State == "open" && turn.Finished():
		return "It was stopped here."
	case s.State == "open" && last >= 0 && s.Attempts[last].Outcome == "not_sent":
		return "The receiver has not taken it yet."
	}
	return ""
}
