package cli

import (
	"errors"
	"time"

	"github.com/writegate/writegate/internal/notation"
)

// terms are the flags that maintenance and blocks share.
type terms struct {
	Reason string `required:"" help:"Shown to the callers who are refused."`
	ending `embed:""`
}

type ending struct {
	For *string `placeholder:"DURATION" help:"End by itself after this long, such as 30m or 2d, at a time in UTC, or never."`
}

func (e ending) Validate() error {
	// An empty one is a script's unset variable, and must not mean "never".
	if e.For != nil {
		if _, err := notation.End(*e.For, time.Now()); err != nil || *e.For == "" {
			return errors.New("--for must be a positive time, such as 30m or 2d")
		}
	}
	return nil
}

func (e ending) until() (until time.Time) {
	if e.For != nil {
		until, _ = notation.End(*e.For, time.Now()) // Validate has read it.
	}
	return until
}

func (t terms) state() ruleState { return ruleState{true, t.Reason, t.until()} }

type ruleState struct {
	On     bool      `json:"on"`
	Reason string    `json:"reason,omitempty"`
	Until  time.Time `json:"until,omitzero"`
}

func (s ruleState) cells() []string {
	return []string{map[bool]string{true: "on", false: "off"}[s.On], timeCell(s.Until), s.Reason}
}
