package sqlite

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A time is a plain integer here, so each new integer column must be sorted.
func TestAgeCoversEveryTime(t *testing.T) {
	t.Parallel()
	notTimes := strings.Fields(`allow_owners attempts base channel_floor crashes failures unread confirmed head holds_key id keep number
		parked position progress runs seq stray tick token trimmed used version waived`)
	// The schedules' times count from epoch_at, which is moved.
	notTimes = append(notTimes, "catch_up", "due", "expires", "missed", "next_tick", "since")
	notTimes = append(notTimes, "has_on_abort", "last_id", "listening", "missed_wake", "priority")
	// The charts' steps stay on the clock's own minutes and hours.
	notTimes = append(notTimes, "counted", "n", "start", "step")
	s, err := open(t.Context(), filepath.Join(t.TempDir(), "app.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer s.close() //nolint:errcheck // Nothing was written.
	list := func(f *file, query string) (texts []string) {
		if err := f.read(t.Context(), func(c *conn) (err error) {
			texts, err = gather(c, query, nil, func(text *string) []any { return []any{text} })
			return err
		}); err != nil || len(texts) == 0 {
			t.Fatalf("got %q and the error %v", texts, err)
		}
		return texts
	}
	for _, f := range []*file{s.data, s.control} {
		updates := list(f, timeUpdates)
		for _, name := range list(f, `select t.name || ' ' || c.name from sqlite_schema t, pragma_table_info(t.name) c
			where t.type = 'table' and t.name not glob 'sqlite_*' and c.type not in ('TEXT', 'BLOB')`) {
			table, column, _ := strings.Cut(name, " ")
			moved := slices.ContainsFunc(updates, func(u string) bool {
				return strings.HasPrefix(u, `update "`+table+`"`) && strings.Contains(u, `"`+column+`" =`)
			})
			if moved == slices.Contains(notTimes, column) {
				t.Errorf("%s.%s: moved is %t; end a time's name in _at or until, and list any other number in this test", table, column, moved)
			}
		}
	}
}
