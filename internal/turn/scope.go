package turn

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/writegate/writegate/internal/store"
)

// scope returns a Run whose step names are apart from all others: they begin with those
// of r and with label. Its steps may run beside those of other scopes. It ends by itself;
// see seal and adopt. before returns the records outside it that the replay has not visited.
func (r *Run) scope(label string, before func() []*store.Step) *Run {
	prefix := r.prefix + label + store.PathSeparator
	r.mu.Lock()
	defer r.mu.Unlock()
	return &Run{
		pass: r.pass, parent: r, prefix: prefix, stop: r.stops[prefix], now: r.now,
		ahead: slices.Clone(r.recordedUnder(prefix)), outside: before,
	}
}

// recordedUnder returns the loaded steps whose names have the prefix.
func (p *pass) recordedUnder(prefix string) []*store.Step {
	first, _ := slices.BinarySearchFunc(p.recorded, prefix, func(s *store.Step, name string) int { return strings.Compare(s.Name, name) })
	last := first
	for last < len(p.recorded) && strings.HasPrefix(p.recorded[last].Name, prefix) {
		last++
	}
	return p.recorded[first:last]
}

// seal keeps any step from beginning, on a goroutine that the scope's code left behind.
// It reports whether the scope has ended.
func (r *Run) seal() (ended bool) {
	r.mu.Lock()
	current := r.current
	if current == "" {
		r.current = "the end of the run"
	}
	r.mu.Unlock()
	if current != "" {
		_ = r.misuse(current, errors.New("the turn's code returned while this step was still running"))
	}
	return r.ended() != nil
}

// unvisited returns the loaded steps that the replay has not visited, in this scope and in
// those around it. Those of the branches beside it are theirs to judge.
func (r *Run) unvisited() []*store.Step {
	var outside []*store.Step
	if r.outside != nil {
		outside = r.outside()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// Dropped for good, so that a replay looks at each once. An early signal is on no course.
	r.ahead = slices.DeleteFunc(r.ahead, func(s *store.Step) bool { return r.visited[s.Name] || !r.reached(s) })
	return slices.Concat(r.ahead, outside)
}

// reached reports whether the turn's code has ever got to a recorded step.
func (p *pass) reached(s *store.Step) bool {
	if s.Kind == store.AwaitStep && s.State == store.StepDone {
		return s.Timed || store.ScopeOf(s.Name) != "" || s.Name == p.turn.Step
	}
	return !strings.HasPrefix(s.Name, deployTimerName)
}

// strays names the unvisited steps of a kind that matter, unless an operator has excused them.
func (r *Run) strays(kind string, matters func(*store.Step) bool) (names []string) {
	for _, s := range r.unvisited() {
		// A Spawn commits as a TxStep does.
		if (s.Kind == kind || s.Kind == store.SpawnStep && kind == store.TxStep) && !s.Excused && matters(s) {
			names = append(names, s.Name)
		}
	}
	slices.Sort(names)
	return names
}

// checkCourse parks a replay that has passed by recorded effects that matter.
func (r *Run) checkCourse(step string, matters func(*store.Step) bool) error {
	return r.diverge(step, "effect", r.strays(store.EffectStep, matters))
}

// checkCommits logs or parks a replay that has passed by a TxStep which has committed.
func (r *Run) checkCommits(step string) error {
	strays := r.strays(store.TxStep, func(s *store.Step) bool { return s.State == store.StepDone })
	if r.program.ParkOnPassedTxStep {
		return r.diverge(step, "TxStep", strays)
	}
	r.mu.Lock()
	strays = slices.DeleteFunc(strays, func(name string) bool { return r.warned[name] })
	for _, name := range strays {
		r.warned[name] = true
	}
	r.mu.Unlock()
	if len(strays) > 0 {
		r.engine.Log.WarnContext(r.ctx, "writegate: a replay passed by a recorded TxStep; if it was renamed, it commits a second time",
			r.attributes("passed", readable(strays), "step", store.Readable(step))...)
	}
	return nil
}

// checkEnd keeps a turn from finishing past a doubt, which would hide it from the operators.
func (r *Run) checkEnd() error {
	if err := r.checkCourse("", doubtful); err != nil {
		return err
	}
	return r.checkCommits("")
}

func (r *Run) diverge(step, kind string, strays []string) error {
	if len(strays) == 0 {
		return nil
	}
	place := "its end"
	if step != "" {
		place = fmt.Sprintf("%s %q", kind, store.Readable(step))
	}
	return r.end(store.Release{State: store.TurnParked, Reason: store.ParkedDiverged, Step: step, Strays: strays},
		fmt.Errorf("the replay reached %s without visiting the recorded %ss %q; was a step renamed or removed?", place, kind, readable(strays)))
}

// readable returns the first few names, for a message.
func readable(steps []string) []string {
	steps = slices.Clone(steps[:min(len(steps), 20)])
	for i, s := range steps {
		steps[i] = store.Readable(s)
	}
	return steps
}

// Patched reports whether the turn has come to this point only now, or had when it first asked.
func (r *Run) Patched(name string) (patched bool, err error) {
	r.mu.Lock()
	s := r.steps[r.prefix+name]
	asked := s != nil && s.Kind == store.PatchStep && r.visited[s.Name]
	r.mu.Unlock()
	if asked {
		return s.Result == "true", r.ended()
	}
	err = r.visit(name, store.PatchStep, &patched, func(s store.Step) error {
		s.State, s.Result = store.StepDone, strconv.FormatBool(len(r.unvisited()) == 0 && !r.stoppedLater())
		return r.save(s)
	})
	return patched, err
}

// stoppedLater reports whether the last run stopped at a step that this one has not got
// to. A step that keeps failing has no record to show that.
func (r *Run) stoppedLater() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; r != nil; r = r.parent {
		if step := r.stop.Step; step != "" && step != r.prefix && store.ScopeOf(step) == r.prefix && !r.visited[step] {
			return true
		}
	}
	return false
}
