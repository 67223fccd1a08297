package decode

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/writegate/writegate/internal/text"
)

// MaxDepth is the deepest nesting of a JSON body.
const MaxDepth = 64

var options = json.JoinOptions(
	json.RejectUnknownMembers(true),
	jsonv1.FormatDurationAsNano(true),
	// To this library, encoding/json's Number is a string like any other.
	json.WithUnmarshalers(json.UnmarshalFunc(func(b []byte, n *stdjson.Number) error { return stdjson.Unmarshal(b, n) })),
)

func decodeJSON[T any](body []byte, in *T) error {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if err := scan(body); err != nil {
		return err
	}
	if jsontext.Value(body).Kind() == 'n' && reflect.TypeFor[T]().Kind() != reflect.Interface {
		return refuse("", WrongType)
	}
	err := json.Unmarshal(body, in, options)
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		if errors.Is(err, json.ErrUnknownName) {
			return refuseAt(semantic.JSONPointer, Unknown)
		}
		return refuseAt(semantic.JSONPointer, WrongType)
	}
	return syntaxError(err, body)
}

// scan checks what Unmarshal would let through: depth, and NUL in strings,
// which PostgreSQL cannot store.
func scan(body []byte) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body))
	mayHaveNUL := bytes.Contains(body, []byte(`\u0000`))
	for {
		token, err := decoder.ReadToken()
		switch {
		case err != nil:
			return syntaxError(err, body)
		case decoder.StackDepth() > MaxDepth:
			return refuseAt(decoder.StackPointer(), TooDeep)
		case mayHaveNUL && token.Kind() == '"' && !text.Valid(token.String()):
			return refuseAt(decoder.StackPointer(), BadText)
		case decoder.StackDepth() == 0:
			if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
				return refuse("", Malformed)
			}
			return nil
		}
	}
}

func syntaxError(err error, body []byte) error {
	syntactic, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case err == nil:
		return nil
	case !ok:
		return refuse("", Malformed)
	case errors.Is(err, jsontext.ErrDuplicateName):
		return refuseAt(syntactic.JSONPointer, Repeated)
	case !text.Valid(string(body)), jsontext.Value(body).IsValid(jsontext.AllowInvalidUTF8(true)):
		return refuseAt(syntactic.JSONPointer, BadText)
	}
	return refuseAt(syntactic.JSONPointer, Malformed)
}

func refuseAt(p jsontext.Pointer, reason Reason) error {
	return refuse(strings.Join(slices.Collect(p.Tokens()), "."), reason)
}
