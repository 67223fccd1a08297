package cli

import (
	"errors"
	"time"
)

// terms are the flags that maintenance and blocks share.
type terms struct {
	Reason string         `required:"" help:"Shown to the callers who are refused."`
	For    *time.Duration `placeholder:"DURATION" help:"End by itself after this long, such as 30m or 24h."`
}

func (t terms) Validate() error {
	if t.For != nil && *t.For <= 0 {
		return errors.New("--for must be a positive time, such as 30m")
	}
	return nil
}

func (t terms) state() ruleState {
	state := ruleState{On: true, Reason: t.Reason}
	if t.For != nil {
		state.Until = time.Now().Add(*t.For).UTC()
	}
	return state
}

type ruleState struct {
	On     bool      `json:"on"`
	Reason string    `json:"reason,omitempty"`
	Until  time.Time `json:"until,omitzero"`
}

func (s ruleState) cells() []string {
	return []string{map[bool]string{true: "on", false: "off"}[s.On], timeCell(s.Until), s.Reason}
}
