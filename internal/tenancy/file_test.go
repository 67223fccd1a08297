package tenancy

import (
	"bytes"
	"errors"
	"math"
	"testing"
)

func sample(t testing.TB, values ...any) []byte {
	var file bytes.Buffer
	w := newWriter(&file)
	columns := []string{"a", "b", "c", "d", "e"}[:len(values)]
	if err := errors.Join(writeObject(w, header{Format: formatName, Version: formatVersion, Store: "sqlite", Tenant: "acme"}),
		writeObject(w, section{"empty", true, columns}), writeObject(w, section{"notes", false, columns}), w.row(values), w.end()); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// rowsOf returns a file's rows as they are written.
func rowsOf(t testing.TB, file []byte) (rows []byte, err error) {
	r, err := newReader(bytes.NewReader(file))
	for err == nil {
		var s *section
		if s, err = r.nextSection(); s == nil {
			break
		}
		for row, _ := r.nextRow(); row != nil; row, _ = r.nextRow() {
			if rows = appendRow(rows, row); len(row) != len(s.Columns) {
				t.Fatalf("a row has %d values for %d columns", len(row), len(s.Columns))
			}
		}
	}
	if err != nil && !errors.Is(err, ErrBadFile) {
		t.Fatalf("got %v, want ErrBadFile", err)
	}
	return rows, err
}

func FuzzReader(f *testing.F) {
	file := sample(f, nil, "text", int64(-1), 0.5, []byte{1})
	f.Add(file)
	f.Add(bytes.Replace(file, []byte(`{"real"`), []byte(`[{"text"`), 1))
	f.Add([]byte("\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x00{"))
	f.Fuzz(func(t *testing.T, file []byte) {
		if _, err := rowsOf(t, file); err == nil && file[0] != 0x1f {
			if _, err := rowsOf(t, append(file, "\n[]"...)); err == nil {
				t.Fatal("a row behind the end was accepted")
			}
		}
	})
}

func FuzzValuesComeBack(f *testing.F) {
	f.Add("\x00\n\"\\\u2028é", int64(math.MinInt64), math.Inf(-1), []byte{})
	f.Add("\xff\ufffd", int64(0), 0.1, []byte{0xff})
	f.Fuzz(func(t *testing.T, text string, whole int64, fraction float64, blob []byte) {
		r, err := newReader(bytes.NewReader(sample(t, text, whole, fraction, blob, nil)))
		if err != nil {
			t.Fatal(err)
		}
		_, _ = r.nextSection()
		_, _ = r.nextSection()
		row, err := r.nextRow()
		if err != nil || row[0] != text || row[1] != whole || row[2] != fraction && !math.IsNaN(fraction) || !bytes.Equal(row[3].([]byte), blob) || row[4] != nil {
			t.Fatalf("got %q, %v", row, err)
		}
		if err := r.check(); err != nil {
			t.Fatal(err)
		}
	})
}

func TestNoCutAndNoFlippedBitChangesTheRowsUnnoticed(t *testing.T) {
	file := sample(t, nil, "text", int64(-1), 0.5, []byte{1})
	want, err := rowsOf(t, file)
	if err != nil {
		t.Fatal(err)
	}
	for i := range len(file) - 1 {
		if _, err := rowsOf(t, file[:i]); err == nil {
			t.Fatalf("the first %d bytes were accepted", i)
		}
		for bit := range 8 {
			flipped := bytes.Clone(file)
			flipped[i] ^= 1 << bit
			// The names in the last line may be in either case.
			if got, err := rowsOf(t, flipped); err == nil && (i < bytes.LastIndexByte(file, '{') || !bytes.Equal(got, want)) {
				t.Fatalf("bit %d of byte %d went unnoticed", bit, i)
			}
		}
	}
}
