// Package text holds the rules for strings that the gate stores or repeats.
package text

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Valid reports whether every store can hold s: it is UTF-8 and has no NUL.
func Valid(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// Line reports whether s is valid and has no control character.
func Line(s string) bool { return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl) }

// Clip returns a valid copy of about the first n bytes of s.
func Clip(s string, n int) string {
	if len(s) > n {
		s = s[:n] + "…"
	}
	return strings.Clone(strings.ToValidUTF8(strings.ReplaceAll(s, "\x00", "\uFFFD"), "\uFFFD"))
}
