package postgres

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
)

const defaultSchema = "writegate"

// The name also lands inside string literals, function bodies and format
// strings, so it may hold nothing that is special in any of them.
var schemaName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_ .-]*$`)

// schema is the home of the gate's tables.
type schema struct {
	name   string
	quoted string
	texts  sync.Map
}

func newSchema(name string) (*schema, error) {
	name = cmp.Or(name, defaultSchema)
	if len(name) > 63 || !schemaName.MatchString(name) {
		return nil, fmt.Errorf("postgres: the schema name %q must be at most 63 bytes of letters, digits, spaces and _ . -", name)
	}
	return &schema{name: name, quoted: pgx.Identifier{name}.Sanitize()}, nil
}

// sql puts the schema in place of @schema@. It remembers each text, so give it
// only constants.
func (s *schema) sql(text string) string {
	if done, ok := s.texts.Load(text); ok {
		return done.(string)
	}
	done := strings.ReplaceAll(text, "@schema@", s.quoted)
	s.texts.Store(text, done)
	return done
}
