// Package locale chooses among the languages that have messages.
package locale

import "golang.org/x/text/language"

// maxHeader is far above any browser's list; matching costs time for each entry.
const maxHeader = 512

// Matcher knows the available languages.
type Matcher struct {
	names   []string
	matcher language.Matcher
}

// Canonical returns a language tag in its usual spelling.
func Canonical(name string) (string, error) {
	tag, err := language.Parse(name)
	return tag.String(), err
}

// New takes canonical tags.
func New(names []string) Matcher {
	tags := make([]language.Tag, len(names))
	for i, name := range names {
		tags[i] = language.Make(name)
	}
	return Matcher{names, language.NewMatcher(tags)}
}

// Match returns the best language for an Accept-Language value or a single tag,
// or "" if the reader would understand none.
func (m Matcher) Match(accept string) string {
	if accept == "" || len(accept) > maxHeader {
		return ""
	}
	wanted, _, _ := language.ParseAcceptLanguage(accept) // A malformed list wants nothing.
	for _, tag := range wanted {
		// One at a time, and only in the same language: given the chance, the matcher
		// offers English to anyone whose language it does not have.
		_, index, confidence := m.matcher.Match(tag)
		if confidence > language.No && sameLanguage(tag, language.Make(m.names[index])) {
			return m.names[index]
		}
	}
	return ""
}

func sameLanguage(a, b language.Tag) bool {
	baseA, confidence := a.Base()
	baseB, _ := b.Base()
	return confidence == language.Exact && baseA == baseB
}
