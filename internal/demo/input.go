package demo

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/writegate/writegate"
)

// checkLength counts characters, not bytes. It accepts a value that was left out.
func checkLength(field string, value *string, least, most int) error {
	if value == nil {
		return nil
	}
	if n := utf8.RuneCountInString(*value); n < least || n > most {
		return writegate.Invalid(field, fmt.Sprintf("It must have %d to %d characters.", least, most))
	}
	return nil
}

func isLine(text string) bool { return !strings.ContainsFunc(text, unicode.IsControl) }

func parseName(field string, name *string) error {
	*name = strings.TrimSpace(*name)
	if !isLine(*name) {
		return writegate.Invalid(field, "It must be one line, without control characters.")
	}
	return checkLength(field, name, 1, 100)
}
