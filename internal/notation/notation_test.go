package notation

import (
	"testing"
	"time"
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
