package compat

import (
	"encoding/json"
	"path/filepath"
	"testing"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
)

// The first release kept no index of its effects' keys.
func TestADoubtOfTheFirstReleaseCanBeConfirmed(t *testing.T) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join("testdata", "format1", kind.name)
			var m memo
			testkit.Must(t, json.Unmarshal([]byte(read(t, filepath.Join(dir, "memo.json"))), &m))
			s := newService(t, kind.restore(t, dir), false)
			testkit.Code(t, s.gate.ConfirmEffect(t.Context(), "globex", m.DoubtfulKey, "forged"), wg.CodeNotFound)
			testkit.Must(t, s.gate.ConfirmEffect(t.Context(), "acme", m.DoubtfulKey, "confirmed"))
			defer s.work(t)()
			s.await(t, m.Turns["doubtful"], wg.TurnDone)
			out, err := s.job.Wait(t.Context(), "acme", m.Turns["doubtful"])
			testkit.Must(t, err)
			_, resent := s.sent.Load("doubtful")
			testkit.Equal(t, "result, and whether it was sent again", []any{out, resent}, []any{"then confirmed", false})
		})
	}
}
