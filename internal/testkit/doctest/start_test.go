package doctest

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestWalkThroughsQuoteTheirExamples(t *testing.T) {
	t.Parallel()
	checkQuotes(t, "docs/start.md", "examples/invoices")
	checkQuotes(t, "docs/adopt.md", "e2e/adopt")
}

func checkQuotes(t *testing.T, page, example string) {
	var source strings.Builder
	files, _ := filepath.Glob(root + "/" + example + "/*.go")
	for _, file := range files {
		source.WriteString(read(t, file))
	}
	// The page shows a function's lines without their indentation.
	flat := strings.NewReplacer("\t", "").Replace
	snippets := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, root+"/"+page), -1)
	if len(snippets) == 0 {
		t.Fatal("found no snippets")
	}
	for _, snippet := range snippets {
		if !strings.Contains(flat(source.String()), flat(snippet[1])) {
			t.Errorf("%s lacks:\n%s", example, snippet[1])
		}
	}
}
