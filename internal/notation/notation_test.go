package notation

import (
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/operator"
)

func TestATimeReadsTheSameHoweverItIsTyped(t *testing.T) {
	want := time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC)
	for _, text := range []string{
		"2026-01-31", " 2026-01-31 00:00\r\n", "2026-01-31t00:00", "2026-01-31 00:00:00 UTC", "2026-01-31T00:00:00.000Z", "2026-01-31T03:00:00+03:00", "2H",
	} {
		if got, _, err := moment("since", text, want.Add(2*time.Hour)); err != nil || !got.Equal(want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"01/02/2026", "-2h", "2026-02-30", "2"} {
		if _, _, err := moment("since", text, want); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestDurationsHaveDaysAndWeeks(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"2d": 2 * day, " 1D 12h ": 36 * time.Hour, "1.5d": 36 * time.Hour, "2w": 14 * day, "90s": 90 * time.Second,
		"d": 0, "0d": 0, "-1d": 0, "1.2.3d": 0, "99999999w": 0, "2": 0,
	} {
		if got, ok := Duration(text); ok != (want > 0) || ok && got != want {
			t.Errorf("%q: got %v, %v", text, got, ok)
		}
	}
}

func FuzzEnd(f *testing.F) {
	for _, text := range []string{"1w2d3h", "never", "2026-01-31 14:00", "2020-01-01", ".d"} {
		f.Add(text)
	}
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		if end, err := End(text, now); err == nil && !end.IsZero() && !end.After(now) {
			t.Fatalf("%q ends at %v", text, end)
		}
	})
}

// Otherwise a block could not be lifted from the list.
func FuzzAListedBlockReadsBack(f *testing.F) {
	for _, id := range []string{"ada", "a:b", "user:ada", "actor:user:ada", "user:"} {
		f.Add("user", id)
		f.Add("actor", id)
	}
	f.Fuzz(func(t *testing.T, kind, id string) {
		if kind == "" || id == "" || strings.Contains(kind, ":") || strings.TrimSpace(kind+id) != kind+id {
			return
		}
		want := operator.Block{Actor: writegate.Actor{Kind: kind, ID: id}}
		listed := Blocks([]operator.Block{want})[0]
		if got, err := Block(listed.Kind, listed.Subject); err != nil || got != want {
			t.Fatalf("%+v is listed as %+v, which reads as %+v, %v", want, listed, got, err)
		}
	})
}
