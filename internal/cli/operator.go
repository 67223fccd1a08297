package cli

import (
	"errors"
	"os"
	"os/user"
	"strconv"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/notation"
)

// signed is embedded in each command that changes something.
type signed struct {
	As string `placeholder:"ACTOR" help:"Whom the audit log names, as a user's id or kind:id (default: cli: and your login name)."`
}

func (s signed) actor() writegate.Actor {
	if actor := notation.Actor(s.As); actor.ID != "" {
		return actor
	}
	if u, err := user.Current(); err == nil {
		return writegate.Actor{Kind: "cli", ID: u.Username}
	}
	// A container's user often has no name.
	return writegate.Actor{Kind: "cli", ID: "uid-" + strconv.Itoa(os.Getuid())}
}

// paging is embedded in each command that lists.
type paging struct {
	Limit  int    `default:"50" help:"Rows on a page, at most 1000."`
	Cursor string `help:"Continue after an earlier page."`
}

func (p paging) Validate() error {
	if p.Limit < 1 || p.Limit > 1000 {
		return errors.New("--limit must be from 1 to 1000")
	}
	return nil
}

// printPage prints a page as a table, or as JSON with its rows under name.
func printPage[T any](in *invocation, f format, name string, rows []T, next, header string, cells func(T) []string) error {
	if f.JSON {
		return printJSON(in.stdout, map[string]any{name: orEmpty(rows), "next": next})
	}
	if next != "" {
		defer printf(in.stderr, "For more, add --cursor=%s\n", next)
	}
	return printTable(in.stdout, header, rows, cells)
}

// printChanged also reports how far a change got that then failed.
func (f format) printChanged(in *invocation, n int, err error) error {
	switch {
	case err != nil && n == 0:
		return err
	case f.JSON:
		return errors.Join(err, printJSON(in.stdout, map[string]int{"changed": n}))
	}
	printf(in.stdout, "Changed: %d\n", n)
	return err
}
