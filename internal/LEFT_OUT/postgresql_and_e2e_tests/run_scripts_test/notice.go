//go:build !servers

// Package notice is empty; its path is a message. "go test ./..." hides the
// skips of a passing package but lists every package, so this is how that run
// says what it left out. scripts/test sets the tag that hides it.
package notice
