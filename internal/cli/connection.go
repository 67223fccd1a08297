package cli

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// parseConnection drops pgx's error, which may quote a part of the password.
func parseConnection(name, connection string) (*pgx.ConnConfig, error) {
	config, err := pgxpool.ParseConfig(connection)
	if err != nil {
		return nil, fmt.Errorf("%s is malformed; write it as postgres://user:password@host:5432/database", name)
	}
	return config.ConnConfig, nil
}

// asRole returns a valid connection string with another login. It names the
// database, which would otherwise default to the new role's name.
func asRole(connection, database, role, password string) string {
	scheme, rest, _ := strings.Cut(connection, "://")
	if scheme != "postgres" && scheme != "postgresql" {
		return keywordsAsRole(connection, database, role, password)
	}
	// Not url.Parse: it refuses several hosts, and a socket's folder as the host.
	if _, address, ok := strings.Cut(rest, "@"); ok {
		rest = address
	}
	rest, query, _ := strings.Cut(rest, "?")
	hosts, _, _ := strings.Cut(rest, "/")
	var kept []string
	for parameter := range strings.SplitSeq(query, "&") {
		if name, _, _ := strings.Cut(parameter, "="); name != "" && !isLogin(name) {
			kept = append(kept, parameter)
		}
	}
	result := scheme + "://" + url.UserPassword(role, password).String() + "@" + hosts + "/" + strings.ReplaceAll(url.PathEscape(database), "@", "%40")
	if len(kept) > 0 {
		result += "?" + strings.Join(kept, "&")
	}
	return result
}

var keywordPair = regexp.MustCompile(`([^\s=]+)\s*=\s*('(?:[^'\\]|\\.)*'|(?:[^\s\\]|\\.)*)`)

// keywordsAsRole leaves the owner's password out: a process that only serves
// actions gets this string, and must not learn it.
func keywordsAsRole(connection, database, role, password string) string {
	var kept []string
	for _, pair := range keywordPair.FindAllStringSubmatch(connection, -1) {
		if !isLogin(pair[1]) {
			kept = append(kept, pair[1]+"="+cmp.Or(pair[2], "''"))
		}
	}
	return strings.Join(append(kept, keyword("dbname", database), keyword("user", role), keyword("password", password)), " ")
}

func keyword(name, value string) string {
	if strings.ContainsAny(value, " \t\n\r\v\f'\\") {
		value = "'" + backslashed(value) + "'"
	}
	return name + "=" + value
}

func isLogin(parameter string) bool {
	return slices.Contains([]string{"user", "password", "dbname", "database"}, parameter)
}
