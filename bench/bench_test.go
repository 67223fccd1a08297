package main

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"
)

func server(t *testing.T) string {
	t.Helper()
	url := os.Getenv(serverVariable)
	if url == "" {
		t.Skipf("needs PostgreSQL, which scripts/test starts (%s is not set)", serverVariable)
	}
	return url
}

func tinyPlan() plan {
	const blink = time.Millisecond
	return plan{clients: []int{headlineClients}, rounds: 1, tenants: maxClients, history: 10, sample: 10, flood: 50 * blink, soak: blink, trouble: 40 * blink}
}

// Each scenario fails by itself on a wrong answer or a wrong count of rows.
func TestEveryScenarioRuns(t *testing.T) {
	o, err := parse([]string{"--json"})
	if err != nil {
		t.Fatal(err)
	}
	o.plan, o.scenarios = tinyPlan(), append(o.scenarios, "soak", "noisy")
	var out bytes.Buffer
	if err := run(t.Context(), o, server(t), &out); err != nil {
		t.Fatal(err)
	}
	var r report
	if err := json.Unmarshal(out.Bytes(), &r); err != nil {
		t.Fatal(err)
	}
	if r.DBOS <= 0 || r.Stepwise <= 0 || r.Floor <= 0 || r.UsualDBOS <= 0 || r.UsualFloor <= 0 || r.HotSerial <= 0 || r.TurnDBOS <= 0 {
		t.Errorf("a ratio is missing: %+v", r.ratios)
	}
	// On a slow machine a renewal or a ping may add a trip, but nothing takes one away.
	least := map[string]float64{"bare": 3, "floor": 3, "stepwise": 16, withoutRelay: 3, "dbos": 4}
	for _, c := range r.Costs {
		if c.RoundTrips < least[c.Name] {
			t.Errorf("%s: %v round trips, want at least %v", c.Name, c.RoundTrips, least[c.Name])
		}
	}
	for _, d := range r.Noisy {
		if d.Errors > 0 {
			t.Errorf("the quiet tenant had errors: %+v", d)
		}
	}
	// The headline, the costs, eight tables, overload, soak and the quiet tenant.
	if text := r.markdown(); strings.Count(text, "\n## ") != 13 || strings.Contains(text, "%!") {
		t.Errorf("the page is malformed:\n%s", text)
	}
}

func TestAWriteThatLeavesNoRowFailsTheRun(t *testing.T) {
	err := withLab(t.Context(), server(t), tinyPlan(), func(l *lab) {
		c := bare(l.newDatabase())
		c.served.Add(1)
		l.race(1, c)
	})
	if err == nil || !strings.Contains(err.Error(), "rose by 1, want 2") {
		t.Fatalf("got %v", err)
	}
}

func TestFlags(t *testing.T) {
	if o, err := parse(strings.Fields("--soak 90s --json")); err != nil || o.plan.soak != 90*time.Second || !o.json {
		t.Errorf("got %+v, %v", o, err)
	}
	for _, wrong := range []string{"--soak 10", "--soak --quick", "--noisy --quick", "--only nothing", "--fast", "quick"} {
		if _, err := parse(strings.Fields(wrong)); err == nil {
			t.Errorf("%s was accepted", wrong)
		}
	}
}
