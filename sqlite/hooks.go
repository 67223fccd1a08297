package sqlite

import (
	sqldriver "database/sql/driver"
	"strings"

	modernc "modernc.org/sqlite"
)

// hooks is the state that SQLite's callbacks share with a connection's user.
type hooks struct {
	tenant string
	// inTx turns false also when SQLite rolls back by itself.
	inTx bool
	// ending is true while the gate commits or rolls back.
	ending bool
	// refused is true once someone else has tried to.
	refused bool
}

func (h *hooks) install(raw rawConn) error {
	raw.RegisterRollbackHook(func() { h.inTx = false })
	// After a rollback by SQLite, each write would commit by itself.
	raw.RegisterCommitHook(func() int32 {
		if h.ending {
			return 0
		}
		return 1
	})
	return raw.RegisterAuthorizer(h.authorize)
}

// authorize sees each statement as SQLite parses it. Unlike the commit hook, it
// also catches a ROLLBACK, and the COMMIT of a transaction that only reads.
func (h *hooks) authorize(action modernc.AuthorizerActionCode, name, value, _, _ string) modernc.AuthorizerReturnCode {
	switch {
	case action == modernc.AuthTransaction && name != "BEGIN" && !h.ending:
		h.refused = true
		return modernc.AuthorizerDeny
	case action == modernc.AuthPragma && value != "" && strings.EqualFold(name, "query_only"):
		// It would outlast the transaction.
		return modernc.AuthorizerDeny
	}
	return modernc.AuthorizerOK
}

func (h *hooks) currentTenant(*modernc.FunctionContext, []sqldriver.Value) (sqldriver.Value, error) {
	if h.tenant == "" {
		return nil, nil
	}
	return h.tenant, nil
}
