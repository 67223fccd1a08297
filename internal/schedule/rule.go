package schedule

import (
	"cmp"
	"fmt"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // A zone that one node accepts must also work on a node without zone files.

	"github.com/robfig/cron/v3"

	"github.com/writegate/writegate/internal/store"
)

const (
	maxCron    = 512
	maxCatchUp = 1000
	maxEvery   = 10 * 366 * 24 * time.Hour
	// maxCounted is how many ticks of one gap are walked through, beside those that are kept.
	maxCounted = 1000
)

// Rule is a checked store.ScheduleRule, in one spelling. Its times are Unix milliseconds.
type Rule struct {
	store.ScheduleRule
	// every is zero for five fields.
	every int64
	// fields only ever sees wall-clock times, written as UTC: the library drops a time
	// that a change of the clocks skips, and repeats one that it repeats.
	fields *cron.SpecSchedule
	zone   *time.Location
}

// Fault is what is wrong with one field of a rule.
type Fault struct{ Field, Message string }

// Parse checks a rule.
func Parse(given store.ScheduleRule) (r Rule, faults []Fault) {
	r.Cron = strings.ToLower(strings.Join(strings.Fields(given.Cron), " "))
	r.Zone, r.CatchUp = cmp.Or(strings.TrimSpace(given.Zone), "UTC"), given.CatchUp
	if strings.EqualFold(r.Zone, "UTC") {
		r.Zone = "UTC"
	}
	if message := r.parseCron(); message != "" {
		faults = append(faults, Fault{"cron", message})
	}
	if r.zone = loadZone(r.Zone); r.zone == nil {
		faults = append(faults, Fault{"zone", "must be a known IANA time zone, with its capitals, such as Europe/Berlin"})
	}
	if r.CatchUp < 0 || r.CatchUp > maxCatchUp {
		faults = append(faults, Fault{"catch_up", "must be from 0 to 1,000"})
	}
	return r, faults
}

// cronItem is stricter than the library, which reads "*-5" as "*" and skips an empty item.
var cronItem = regexp.MustCompile(`^(\*|\?|[a-z0-9]+(-[a-z0-9]+)?)(/[0-9]{1,2})?$`)

func (r *Rule) parseCron() (fault string) {
	const forms = `must be five fields (minute, hour, day, month, weekday) such as "30 7 * * mon-fri", or like "@daily" or "@every 90s"`
	fields := strings.Fields(r.Cron)
	switch {
	case len(r.Cron) > maxCron:
		return "must be at most 512 bytes"
	case strings.Contains(r.Cron, "tz="):
		return "must not name a time zone, which has a field of its own"
	case len(fields) == 2 && fields[0] == "@every":
		d, err := time.ParseDuration(fields[1])
		if err != nil || d < time.Second || d > maxEvery || d%time.Millisecond != 0 {
			return `must have after @every a time from 1s to ten years, in whole milliseconds, such as "90s" or "36h"`
		}
		r.Cron, r.every = "@every "+shortDuration(d), d.Milliseconds()
		return ""
	case len(fields) == 5:
		for _, item := range strings.Split(strings.Join(fields, ","), ",") {
			if !cronItem.MatchString(item) {
				return fmt.Sprintf("has %q, which is no value, range or step", item)
			}
		}
		fields[4] = weekdays(fields[4])
	case len(fields) != 1 || r.Cron[0] != '@':
		return forms
	}
	parsed, err := cron.ParseStandard(strings.Join(fields, " "))
	if r.fields, _ = parsed.(*cron.SpecSchedule); r.fields == nil {
		return fmt.Sprintf("%s: %v", forms, err)
	}
	if r.fields.Location = time.UTC; r.nextWall(time.Unix(0, 0)).IsZero() {
		return "names a day that never comes"
	}
	return ""
}

func shortDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

var (
	dayNumbers = strings.NewReplacer("sun-sun", "0", "-sun", "-7", "sun", "0", "mon", "1", "tue", "2", "wed", "3", "thu", "4", "fri", "5", "sat", "6")
	toSeventh  = regexp.MustCompile(`^(?:([0-7])-)?7(?:/([1-9]))?$`)
)

// weekdays spells out the items that end at Sunday as 7, which the library lacks.
func weekdays(field string) string {
	var items []string
	for item := range strings.SplitSeq(dayNumbers.Replace(field), ",") {
		m := toSeventh.FindStringSubmatch(item)
		if m == nil {
			items = append(items, item)
			continue
		}
		for day := cmp.Or(m[1], "7")[0] - '0'; day <= 7; day += cmp.Or(m[2], "1")[0] - '0' {
			items = append(items, strconv.Itoa(int(day%7)))
		}
	}
	return strings.Join(items, ",")
}

var (
	// zoneName keeps out paths, and files such as "localtime" that differ between hosts.
	zoneName = regexp.MustCompile(`^[A-Z][\w+-]{0,31}(/[A-Z][\w+-]{0,31}){0,2}$`)
	// zones saves reading a file for each tick.
	zones sync.Map
)

func loadZone(name string) *time.Location {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location)
	}
	if !zoneName.MatchString(name) || name == "Local" {
		return nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil
	}
	zones.Store(name, zone)
	return zone
}

// nextWall looks twice, since the library gives up after five years, and leap days can be eight apart.
func (r Rule) nextWall(after time.Time) time.Time {
	if next := r.fields.Next(after); !next.IsZero() {
		return next
	}
	return r.fields.Next(after.AddDate(4, 0, 0))
}

// wall returns what the clocks of t's zone show, as a time in UTC.
func wall(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// Next returns the first tick after a time. A rule for every hour ticks whenever the
// clocks show one of its times. Any other ticks when they first reach or pass one.
func (r Rule) Next(after int64) int64 {
	if r.every > 0 {
		return after + r.every
	}
	const allHours = 1<<24 - 1
	hourly := r.fields.Hour&allHours == allHours
	t := time.UnixMilli(after).In(r.zone)
	shown := wall(t)
	if start, _ := t.ZoneBounds(); !hourly && !start.IsZero() {
		// The clocks may have been further before they went back.
		if before := wall(start.Add(-time.Second)); before.After(shown) {
			shown = before
		}
	}
	// Each round covers a time in which the zone has one offset.
	for {
		at := t.Add(max(r.nextWall(shown).Sub(wall(t)), 0))
		_, end := t.ZoneBounds()
		if !end.IsZero() && !end.After(t) {
			end = t.Add(24 * time.Hour) // Past a zone's table, Go ends a leap year a day early.
		}
		if end.IsZero() || at.Before(end) {
			return at.UnixMilli()
		}
		if t = end; hourly {
			shown = wall(t).Add(-time.Second)
		}
	}
}

// latest returns the last n of the ticks from first, which is one, up to now, and counts
// those before them. For five fields the count stops at maxCounted.
func (r Rule) latest(first, now int64, n int) (ticks []int64, earlier int64) {
	if r.every > 0 {
		earlier = max((now-first)/r.every+1-int64(n), 0)
		return r.ticks(first+earlier*r.every, now, n), earlier
	}
	ticks = r.ticks(first, now, maxCounted+n)
	if earlier = int64(max(len(ticks)-n, 0)); earlier < maxCounted {
		return ticks[earlier:], earlier
	}
	const minute = 60_000
	since := func(minutes int) []int64 { return r.ticks(r.Next(now-int64(minutes)*minute), now, n) }
	// A minute has at most one tick, so the shortest span with n ticks has no more.
	return since(sort.Search(int((now-first)/minute)+1, func(minutes int) bool { return len(since(minutes)) == n })), earlier
}

func (r Rule) ticks(first, now int64, most int) (ticks []int64) {
	for at := first; at <= now && len(ticks) < most; at = r.Next(at) {
		ticks = append(ticks, at)
	}
	return ticks
}
