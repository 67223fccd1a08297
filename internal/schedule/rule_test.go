package schedule

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate/internal/store"
)

func parsed(t *testing.T, cron, zone string) Rule {
	t.Helper()
	r, faults := Parse(store.ScheduleRule{Cron: cron, Zone: zone})
	if faults != nil {
		t.Fatalf("%q in %q: %v", cron, zone, faults)
	}
	return r
}

func at(text string) int64 {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		panic(err)
	}
	return t.UnixMilli()
}

func TestNextTicks(t *testing.T) {
	for _, c := range []struct{ cron, zone, after, want string }{
		{"30 2 * * *", "Europe/Berlin", "2026-03-28T12:00:00Z", "03-29 03:00+02:00, 03-30 02:30+02:00"},
		{"30 2 * * *", "Europe/Berlin", "2026-10-24T12:00:00Z", "10-25 02:30+02:00, 10-26 02:30+01:00"},
		{"30 2 * * *", "Europe/Berlin", "2026-10-25T02:10:00+01:00", "10-26 02:30+01:00"},
		{"30 * * * *", "Europe/Berlin", "2026-03-29T00:00:00Z", "03-29 01:30+01:00, 03-29 03:30+02:00"},
		{"@hourly", "Europe/Berlin", "2026-10-24T23:30:00Z", "10-25 02:00+02:00, 10-25 02:00+01:00, 10-25 03:00+01:00"},
		{"15 2 * * *", "Australia/Lord_Howe", "2026-10-03T00:00:00Z", "10-04 02:30+11:00, 10-05 02:15+11:00"},
		{"@daily", "America/Sao_Paulo", "2018-11-03T12:00:00Z", "11-04 01:00-02:00, 11-05 00:00-02:00"},
		{"@daily", "America/New_York", "2040-12-30T12:00:00Z", "12-31 00:00-05:00, 01-01 00:00-05:00"},
		{"0 9 * * 7", "", "2026-06-01T00:00:00Z", "06-07 09:00Z, 06-14 09:00Z"},
		{" 0\t9 * * SAT-SUN\r\n", " utc ", "2026-06-01T00:00:00Z", "06-06 09:00Z, 06-07 09:00Z, 06-13 09:00Z"},
		{"0 9 * * 3-7/2", "", "2026-06-01T00:00:00Z", "06-03 09:00Z, 06-05 09:00Z, 06-07 09:00Z, 06-10 09:00Z"},
		{"0 9 10 * fri", "", "2026-06-01T00:00:00Z", "06-05 09:00Z, 06-10 09:00Z, 06-12 09:00Z"},
		{"0 0 29 feb *", "", "2096-03-01T00:00:00Z", "02-29 00:00Z"},
		{"@EVERY  90m", "", "2026-06-01T00:10:00Z", "06-01 01:40Z, 06-01 03:10Z"},
	} {
		r := parsed(t, c.cron, c.zone)
		var got []string
		for tick := at(c.after); len(got) <= strings.Count(c.want, ","); {
			tick = r.Next(tick)
			got = append(got, time.UnixMilli(tick).In(r.zone).Format("01-02 15:04Z07:00"))
		}
		if text := strings.Join(got, ", "); text != c.want {
			t.Errorf("%q in %q after %s: got %s, want %s", c.cron, c.zone, c.after, text, c.want)
		}
	}
}

func TestADailyTimeTicksOnceOnEveryDay(t *testing.T) {
	for _, zone := range strings.Fields(`Europe/Berlin Europe/Dublin America/New_York America/Havana America/Santiago America/St_Johns
		Asia/Beirut Africa/Casablanca Australia/Lord_Howe Pacific/Chatham Antarctica/Troll`) {
		for _, cron := range []string{"0 0 * * *", "30 0 * * *", "45 1 * * *", "0 2 * * *", "15 2 * * *", "0 3 * * *", "30 23 * * *"} {
			r := parsed(t, cron, zone)
			for _, year := range []int{2026, 2040} {
				tick := r.Next(time.Date(year, 1, 1, 0, 0, 0, 0, r.zone).UnixMilli() - 1)
				for day := 1; day <= 370; day, tick = day+1, r.Next(tick) {
					got, want := time.UnixMilli(tick).In(r.zone), time.Date(year, 1, day, 0, 0, 0, 0, time.UTC)
					if got.YearDay() != want.YearDay() {
						t.Fatalf("%q in %s: got %v on %v", cron, zone, got, want)
					}
				}
			}
		}
	}
}

func TestBadRulesAreNamed(t *testing.T) {
	for want, rules := range map[string][]store.ScheduleRule{
		"cron must be five": {{}, {Cron: "* * * *"}, {Cron: "* * * * * *"}, {Cron: "60 * * * *"}, {Cron: "* * * * 8"}, {Cron: "*/0 * * * *"}, {Cron: "@reboot"}, {Cron: "@every"}},
		"cron has":          {{Cron: "*-5 * * * *"}, {Cron: ", * * * *"}, {Cron: "0 0 * * 1#2"}},
		"cron must not":     {{Cron: "TZ=UTC"}, {Cron: "CRON_TZ=Asia/Tokyo 0 0 * * *"}},
		"cron must have":    {{Cron: "@every 999ms"}, {Cron: "@every -1h"}, {Cron: "@every 1d"}},
		"cron names a day":  {{Cron: "0 0 30 2 *"}},
		"zone":              {{Cron: "@daily", Zone: "Local"}, {Cron: "@daily", Zone: "Mars/Base"}, {Cron: "@daily", Zone: "../UTC"}, {Cron: "@daily", Zone: "localtime"}},
		"catch_up":          {{Cron: "@daily", CatchUp: -1}, {Cron: "@daily", CatchUp: 1001}},
	} {
		for _, rule := range rules {
			if _, faults := Parse(rule); len(faults) != 1 || !strings.HasPrefix(faults[0].Field+" "+faults[0].Message, want) {
				t.Errorf("%+v: got %v, want %q", rule, faults, want)
			}
		}
	}
}

func TestTheLatestTicksOfALongGap(t *testing.T) {
	first, now := at("2020-01-01T00:00:00Z"), at("2026-06-01T00:00:30Z")
	for cron, want := range map[string]struct {
		ticks   []int64
		earlier int64
	}{
		"@every 1s":   {[]int64{now - 1000, now}, (now-first)/1000 - 1},
		"* * * * *":   {[]int64{now - 90_000, now - 30_000}, maxCounted},
		"* * * 1-3 *": {[]int64{at("2026-03-31T23:58:00Z"), at("2026-03-31T23:59:00Z")}, maxCounted},
		"@yearly":     {[]int64{at("2025-01-01T00:00:00Z"), at("2026-01-01T00:00:00Z")}, 5},
	} {
		if ticks, earlier := parsed(t, cron, "").latest(first, now, 2); !reflect.DeepEqual(ticks, want.ticks) || earlier != want.earlier {
			t.Errorf("%s: got %v and %d, want %v", cron, ticks, earlier, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, cron := range []string{"30 2 * * mon-sun/2", "@every 1h0m0s", "@weekly", "1,2-9/3 ? 29 feb 7"} {
		f.Add(cron, "America/Havana", uint32(1_800_000_000))
	}
	f.Fuzz(func(t *testing.T, cron, zone string, second uint32) {
		r, faults := Parse(store.ScheduleRule{Cron: cron, Zone: zone})
		if faults != nil {
			return
		}
		now := int64(second) * 1000
		again := parsed(t, r.Cron, r.Zone)
		if next := r.Next(now); next <= now || again.Next(now) != next || again.ScheduleRule != r.ScheduleRule {
			t.Fatalf("%+v, read again as %+v, ticks at %d after %d", r.ScheduleRule, again.ScheduleRule, next, now)
		}
	})
}
