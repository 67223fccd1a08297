package notation

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/writegate/writegate"
)

const day = 24 * time.Hour

var longUnits = regexp.MustCompile(`[0-9.]+[dw]`)

// Duration reads a positive length of time, such as 30m, "1d 12h" or 2w.
func Duration(text string) (time.Duration, bool) {
	text = longUnits.ReplaceAllStringFunc(strings.ReplaceAll(word(text), " ", ""), func(part string) string {
		n, err := strconv.ParseFloat(part[:len(part)-1], 64)
		if err != nil {
			n = math.NaN()
		}
		if strings.HasSuffix(part, "w") {
			n *= 7
		}
		return strconv.FormatFloat(n*24, 'f', -1, 64) + "h"
	})
	d, err := time.ParseDuration(text)
	return d, err == nil && d > 0
}

// End reads when a block or maintenance ends: after a duration, at a time, or never,
// which is the zero time.
func End(text string, now time.Time) (time.Time, error) {
	if text = word(text); text == "" || text == "never" {
		return time.Time{}, nil
	}
	if d, ok := Duration(text); ok {
		return now.Add(d).UTC(), nil
	}
	switch t, unit := instant(text); {
	case unit == 0:
		return t, writegate.Invalid("for", "must be a time such as 30m, 2d or 2026-01-31 14:00")
	case !t.After(now):
		return t, writegate.Invalid("for", "has passed already")
	default:
		return t.UTC(), nil
	}
}

// moment reads an instant, or a duration before now, which has no unit.
func moment(field, text string, now time.Time) (t time.Time, unit time.Duration, err error) {
	if text = word(text); text == "" {
		return t, 0, nil
	}
	if ago, ok := Duration(strings.TrimSuffix(text, " ago")); ok {
		return now.Add(-ago), 0, nil
	}
	if t, unit = instant(text); unit == 0 {
		err = writegate.Invalid(field, "must be a time such as 2026-01-31 14:00, or how long ago, such as 2h or 2d")
	}
	return t, unit, err
}

// instant reads a time, in UTC unless it has an offset, and returns its smallest unit too.
// That is 0 if the text is no time.
func instant(text string) (time.Time, time.Duration) {
	text = strings.Replace(strings.TrimSuffix(strings.ToUpper(text), " UTC"), "T", " ", 1)
	for layout, unit := range map[string]time.Duration{
		time.DateTime + "Z07:00": time.Second, time.DateTime: time.Second, "2006-01-02 15:04": time.Minute, time.DateOnly: day,
	} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, unit
		}
	}
	return time.Time{}, 0
}
