package tenancy

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writegate/writegate/internal/input"
)

// docs/moving.md describes the format.
const (
	formatName    = "writegate-tenant"
	formatVersion = 1
	maxLine       = 256 << 20
	// maxFloor leaves a counter room to rise.
	maxFloor = 1 << 61
)

// header is a file's first line.
type header struct {
	Format       string    `json:"format"`
	Version      int       `json:"version"`
	Store        string    `json:"store"`
	Tenant       string    `json:"tenant"`
	ExportedAt   time.Time `json:"exported_at"`
	Frozen       bool      `json:"frozen"`
	SecretCheck  []byte    `json:"secret_check,omitempty"`
	TokenFloor   int64     `json:"token_floor"`
	ChannelFloor int64     `json:"channel_floor"`
	Block        *block    `json:"block,omitempty"`
}

type block struct {
	Reason string    `json:"reason"`
	Until  time.Time `json:"until,omitzero"`
}

// section is the line before a table's rows.
type section struct {
	Table   string   `json:"table"`
	Gate    bool     `json:"gate,omitempty"`
	Columns []string `json:"columns"`
}

// trailer is the last line. Its sum is of the lines before it.
type trailer struct {
	Rows   int64  `json:"rows"`
	SHA256 string `json:"sha256"`
}

type writer struct {
	out  *bufio.Writer
	sum  hash.Hash
	rows int64
	buf  []byte
}

func newWriter(w io.Writer) *writer {
	return &writer{out: bufio.NewWriterSize(w, 64<<10), sum: sha256.New()}
}

func (w *writer) line(text []byte) error {
	if len(text) > maxLine {
		return errors.New("a row is over the limit of 256 MiB as JSON")
	}
	w.buf = append(text, '\n')
	w.sum.Write(w.buf)
	_, err := w.out.Write(w.buf)
	return err
}

func writeObject[T header | section | trailer](w *writer, object T) error {
	text, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return w.line(text)
}

func (w *writer) row(values []any) error {
	w.rows++
	return w.line(appendRow(w.buf[:0], values))
}

func (w *writer) end() error {
	if err := writeObject(w, trailer{w.rows, hex.EncodeToString(w.sum.Sum(nil))}); err != nil {
		return err
	}
	return w.out.Flush()
}

// appendRow has one spelling for each row.
func appendRow(text []byte, values []any) []byte {
	text = append(text, '[')
	for i, value := range values {
		if i > 0 {
			text = append(text, ',')
		}
		switch v := value.(type) {
		case nil:
			text = append(text, "null"...)
		case int64:
			text = strconv.AppendInt(text, v, 10)
		case float64:
			text = append(strconv.AppendFloat(append(text, `{"real":"`...), v, 'g', -1, 64), `"}`...)
		case []byte:
			text = append(base64.StdEncoding.AppendEncode(append(text, `{"blob":"`...), v), `"}`...)
		case string:
			if utf8.ValidString(v) {
				text, _ = jsontext.AppendQuote(text, v) // It fails only for text that is not UTF-8.
			} else {
				text = append(base64.StdEncoding.AppendEncode(append(text, `{"text":"`...), []byte(v)), `"}`...)
			}
		default:
			panic(fmt.Sprintf("writegate: a store has read a value of type %T", v))
		}
	}
	return append(text, ']')
}

// reader checks a file as it goes. Only once nextSection has returned nil is it known to be whole.
type reader struct {
	header
	lines  *bufio.Scanner
	number int
	// ahead is a line that has been scanned, but not used.
	ahead []byte
	sum   hash.Hash
	rows  int64
	width int
	ended bool
	// err ends all reading.
	err error

	text    bytes.Reader
	decoder jsontext.Decoder
	values  []any
}

func newReader(source io.Reader) (*reader, error) {
	r, in := &reader{sum: sha256.New()}, bufio.NewReader(source)
	if start, _ := in.Peek(2); string(start) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(in)
		if err != nil {
			return nil, readError(err)
		}
		in = bufio.NewReader(unzipped)
	}
	if start, _ := in.Peek(3); string(start) == "\ufeff" {
		_, _ = in.Discard(3)
	}
	notOurs := fmt.Errorf("%w: it is not an export of a tenant", ErrBadFile)
	// Before the first line is read, which in another kind of file may be all of it.
	switch start, err := in.Peek(64); {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, readError(err)
	case len(start) == 0:
		return nil, fmt.Errorf("%w: it is empty", ErrBadFile)
	case bytes.HasPrefix(start, []byte("\xff\xfe")), bytes.HasPrefix(start, []byte("\xfe\xff")):
		return nil, fmt.Errorf("%w: it was saved as UTF-16, and must be UTF-8", ErrBadFile)
	case !bytes.HasPrefix(bytes.TrimSpace(start), []byte("{")):
		return nil, notOurs
	}
	r.lines = bufio.NewScanner(in)
	r.lines.Buffer(make([]byte, 64<<10), maxLine+len("\r\n"))
	line := r.peek()
	if r.err != nil {
		return nil, r.err
	}
	// A later version may give a member another type, which leaves the others decoded.
	switch err := json.Unmarshal(line, &r.header); {
	case r.Format != formatName:
		return nil, notOurs
	case r.Version != formatVersion:
		return nil, fmt.Errorf("%w: its format has version %d, and this release reads version %d", ErrBadFile, r.Version, formatVersion)
	case err != nil, input.TenantFault(r.Tenant) != "", min(r.TokenFloor, r.ChannelFloor) < 0, max(r.TokenFloor, r.ChannelFloor) > maxFloor:
		return nil, r.damaged("is not a valid header")
	}
	r.use()
	return r, nil
}

func readError(err error) error {
	if errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("%w: a line is over the limit of 256 MiB", ErrBadFile)
	}
	if errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, new(flate.CorruptInputError)) {
		return fmt.Errorf("%w: it is damaged or cut short: %w", ErrBadFile, err)
	}
	return fmt.Errorf("reading the file: %w", err)
}

// damaged does not quote the line, which holds the tenant's data.
func (r *reader) damaged(fault string) error {
	if err := r.lines.Err(); err != nil {
		r.err = readError(err)
	} else {
		r.err = fmt.Errorf("%w: it is damaged or cut short: line %d %s", ErrBadFile, r.number, fault)
	}
	return r.err
}

// scan passes blank lines.
func (r *reader) scan() bool {
	for len(r.ahead) == 0 && r.lines.Scan() {
		r.number++
		r.ahead = bytes.Trim(r.lines.Bytes(), " \t\r")
	}
	return len(r.ahead) > 0
}

// peek returns the next line, or else sets err.
func (r *reader) peek() []byte {
	if r.err == nil && !r.scan() {
		_ = r.damaged("is the last, and has no checksum")
	}
	return r.ahead
}

var newline = []byte{'\n'}

func (r *reader) use() {
	r.sum.Write(r.ahead)
	r.sum.Write(newline)
	r.ahead = nil
}

// nextSection passes the rows that are left of a table, and returns nil after the last table.
func (r *reader) nextSection() (*section, error) {
	if r.ended {
		return nil, r.err
	}
	for row, _ := r.nextRow(); row != nil; {
		row, _ = r.nextRow()
	}
	if r.err != nil {
		return nil, r.err
	}
	var line struct {
		section
		trailer
	}
	switch err := json.Unmarshal(r.ahead, &line); {
	case err == nil && line.SHA256 != "":
		return nil, r.end(line.trailer)
	case err != nil, line.Table == "", len(line.Columns) == 0, len(slices.Compact(slices.Sorted(slices.Values(line.Columns)))) < len(line.Columns):
		return nil, r.damaged("is neither a table nor a row")
	}
	r.use()
	r.width = len(line.Columns)
	return &line.section, nil
}

func (r *reader) end(t trailer) error {
	r.ended, r.ahead = true, nil
	if t != (trailer{r.rows, hex.EncodeToString(r.sum.Sum(nil))}) {
		return r.damaged("has a checksum that does not match the lines before it")
	}
	if r.scan() || r.lines.Err() != nil {
		return r.damaged("comes after the end")
	}
	return nil
}

// atRow reports whether the table has another row.
func (r *reader) atRow() bool {
	line := r.peek()
	return r.err == nil && line[0] == '['
}

// nextRow returns nil after a table's last row. A row lasts until the next call.
func (r *reader) nextRow() ([]any, error) {
	if !r.atRow() {
		return nil, r.err
	}
	r.text.Reset(r.ahead)
	r.decoder.Reset(&r.text)
	_, err := r.decoder.ReadToken()
	for r.values = r.values[:0]; err == nil && len(r.values) < r.width; {
		var value any
		value, err = readValue(&r.decoder)
		r.values = append(r.values, value)
	}
	if err != nil || r.width == 0 || !readKind(&r.decoder, ']') || r.decoder.InputOffset() != int64(len(r.ahead)) {
		return nil, r.damaged("is not a row of its table")
	}
	r.use()
	r.rows++
	return r.values, nil
}

// check reads the rest of the file.
func (r *reader) check() error {
	for {
		if s, err := r.nextSection(); s == nil {
			return err
		}
	}
}

var errNoValue = errors.New("not a value")

func readKind(d *jsontext.Decoder, kind jsontext.Kind) bool {
	token, err := d.ReadToken()
	return err == nil && token.Kind() == kind
}

func readString(d *jsontext.Decoder) (string, bool) {
	token, err := d.ReadToken()
	if err != nil || token.Kind() != '"' {
		return "", false
	}
	return token.String(), true
}

func readValue(d *jsontext.Decoder) (any, error) {
	token, err := d.ReadToken()
	switch {
	case err != nil, token.Kind() == 'n':
		return nil, err
	case token.Kind() == '"':
		return token.String(), nil
	case token.Kind() == '0':
		return strconv.ParseInt(token.String(), 10, 64)
	case token.Kind() != '{':
		return nil, errNoValue
	}
	kind, _ := readString(d)
	text, ok := readString(d)
	switch {
	case !ok || !readKind(d, '}'):
	case kind == "real":
		return strconv.ParseFloat(text, 64)
	case kind == "blob":
		return base64.StdEncoding.DecodeString(text)
	case kind == "text":
		raw, err := base64.StdEncoding.DecodeString(text)
		return string(raw), err
	}
	return nil, errNoValue
}
