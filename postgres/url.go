package postgres

import (
	"errors"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const urlForm = "write it as postgres://user:password@host:5432/database"

var keywordForm = regexp.MustCompile(`^[a-z_]+\s*=`)

// parseURL reads a URL or a keyword string. In a malformed one any part may be a
// piece of the password, so an error quotes only what is known not to be.
func parseURL(url string) (*pgxpool.Config, error) {
	url = strings.TrimSpace(url)
	scheme, rest, hasScheme := strings.Cut(url, "://")
	if !hasScheme && keywordForm.MatchString(url) {
		cfg, err := pgxpool.ParseConfig(url)
		if err != nil {
			return nil, errors.New("a keyword=value setting is malformed; put single quotes round a value with spaces, or " + urlForm)
		}
		return cfg, nil
	}
	if scheme != "postgres" && scheme != "postgresql" || !hasScheme {
		return nil, errors.New("it does not start with postgres://; " + urlForm + ", without quotes")
	}
	login, address, hasLogin := strings.Cut(rest, "@")
	if hasLogin && (strings.Contains(login, "/") || strings.Contains(address, "@")) {
		// pgx would take the password's tail for a host or a database, and print it.
		return nil, errors.New("it has a stray @ or /; in a password or a parameter, write @ as %40 and / as %2F")
	}
	cfg, err := pgxpool.ParseConfig(url)
	if err == nil {
		return cfg, nil
	}
	if !hasLogin || strings.Contains(address, "password") {
		return nil, errors.New("its host, port or a parameter is malformed; " + urlForm)
	}
	return nil, addressError(address)
}

// addressError parses a URL that has failed again, without its login.
func addressError(address string) error {
	_, err := pgxpool.ParseConfig("postgres://user@" + address)
	if err == nil {
		return errors.New("its user name or password is malformed; write a space as %20 and % as %25")
	}
	if parse, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		parse.ConnString = address
	}
	return errors.New(err.Error() + "; " + urlForm)
}
