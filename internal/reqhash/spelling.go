package reqhash

import (
	"bytes"
	"encoding/json"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// spelled encodes the types that keep one meaning in several spellings.
func (e *encoder) spelled(v reflect.Value) (done bool, err error) {
	switch p := v.Addr().Interface().(type) {
	case *time.Time:
		e.text('T', p.UTC().Format(time.RFC3339Nano))
	case *time.Location:
		e.text('Z', p.String())
	case *big.Int:
		e.text('N', normalNumber(p.String()))
	case *json.Number:
		e.text('N', normalNumber(p.String()))
	default:
		// Not cases above: from Go 1.27 the two can be one type.
		if t := v.Type(); t == reflect.TypeFor[json.RawMessage]() || t == reflect.TypeFor[jsontext.Value]() {
			return true, e.rawJSON(v.Bytes())
		}
		if isDefinedTime(v.Type()) {
			return e.spelled(addressable(v.Convert(reflect.TypeFor[time.Time]())))
		}
		return false, nil
	}
	return true, nil
}

// isDefinedTime recognises "type Date time.Time".
func isDefinedTime(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]())
}

func (e *encoder) rawJSON(raw []byte) error {
	var parsed any
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber() // A float would make 2^53 and 2^53+1 the same request.
	if !jsontext.Value(raw).IsValid() || decoder.Decode(&parsed) != nil {
		e.text('y', string(raw))
		return nil
	}
	return e.value(reflect.ValueOf(&parsed).Elem())
}

// normalNumber gives 1500, 1.5e3 and 1500.0 one form, without arithmetic.
func normalNumber(n string) string {
	mantissa, power, _ := strings.Cut(strings.ToLower(n), "e")
	exponent, err := strconv.ParseInt(power, 10, 32)
	if power != "" && err != nil {
		return n
	}
	sign := ""
	if rest, negative := strings.CutPrefix(mantissa, "-"); negative {
		sign, mantissa = "-", rest
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	if digits == "" {
		return "0"
	}
	short := strings.TrimRight(digits, "0")
	return sign + short + "e" + strconv.FormatInt(exponent+int64(len(digits)-len(short)-len(fraction)), 10)
}
