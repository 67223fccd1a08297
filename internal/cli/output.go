package cli

import (
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
)

// format is embedded in each command that can answer in JSON.
type format struct {
	JSON bool `help:"Print JSON."`
}

// printJSON also escapes what JSON allows raw but a terminal obeys, such as C1
// controls and changes of direction.
func printJSON[T any](w io.Writer, value T) error {
	var encoded, safe strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			printf(&safe, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, safe.String())
	return err
}

// printTable prints a header of words, and a line of cells for each row.
func printTable[T any](w io.Writer, header string, rows []T, cells func(T) []string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	printf(table, "%s\n", strings.ReplaceAll(header, " ", "\t"))
	for _, row := range rows {
		line := cells(row)
		for i := range line {
			line[i] = cell(line[i])
		}
		printf(table, "%s\n", strings.Join(line, "\t"))
	}
	return table.Flush()
}

// cell keeps users' text from breaking a row or steering the terminal.
func cell(text string) string {
	switch {
	case text == "":
		return "-"
	case strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }):
		return strconv.Quote(text)
	}
	return text
}

func timeCell(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// orEmpty makes JSON say [] rather than null.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }
