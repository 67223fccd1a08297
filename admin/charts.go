package admin

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// colours is how many series of a chart have their own. The others share one more.
const colours = 4

// timeChart is stacked columns over time. Its picture holds no text, and so can stretch to
// any width. Positions are percentages.
type timeChart struct {
	ID, Title string
	Total     int64
	// Top is the value at the upper edge.
	Top     int64
	Legend  []bar
	Columns []column
	// Ticks are the times at the left, the middle and the right.
	Ticks [3]string
}

// column is one step that has a count.
type column struct {
	X     int
	At    time.Time
	Parts []bar
}

// bar is a count that links to its rows.
type bar struct {
	Name, Link, Class string
	Count             int64
	Offset, Size      float64
}

// ranking is a list of bars.
type ranking struct {
	ID, Title, Note string
	Bars            []bar
}

// Behind reports whether so much is uncounted that the charts would mislead.
func (a activity) Behind() bool { return !a.Reached.IsZero() && a.now.Sub(a.Reached) > lateAfter }

// StepName says how long a column is.
func (a activity) StepName() string {
	return map[time.Duration]string{time.Minute: "minute", time.Hour: "hour", 6 * time.Hour: "6 hours"}[a.Step]
}

// TimeCharts draws writes, refusals and failures.
func (a activity) TimeCharts() []timeChart {
	return []timeChart{a.timeChart("writes", "Writes", []series{a.Writes}), a.timeChart("refusals", "Refusals", a.Refusals), a.timeChart("failures", "Failures", a.Failures)}
}

func (a activity) timeChart(id, title string, all []series) timeChart {
	c, heights := timeChart{ID: id, Title: title}, make([]int64, len(a.Writes.Counts))
	for i, s := range all {
		c.Total += s.Total
		c.Legend = append(c.Legend, bar{
			Name: cmp.Or(s.Code, s.Outcome), Class: "series-" + strconv.Itoa(min(i, colours)), Count: s.Total,
			Link: a.rows(a.Since, "outcome", s.Outcome, "code", s.Code),
		})
		for x, n := range s.Counts {
			heights[x] += n
		}
	}
	c.Top = roundUp(slices.Max(heights))
	for x, height := range heights {
		if height == 0 {
			continue
		}
		col, y := column{X: x, At: a.Since.Add(time.Duration(x) * a.Step)}, 100.0
		for i, s := range all {
			if part := c.Legend[i]; s.Counts[x] > 0 {
				part.Count, part.Size = s.Counts[x], percent(s.Counts[x], c.Top)
				y -= part.Size
				part.Offset, part.Link = y, a.rows(col.At, "until", when(col.At.Add(a.Step)), "outcome", s.Outcome, "code", s.Code)
				col.Parts = append(col.Parts, part)
			}
		}
		c.Columns = append(c.Columns, col)
	}
	layout := "15:04"
	if a.Step > time.Minute {
		layout = "Mon 15:04"
	}
	c.Ticks = [3]string{a.Since.Format(layout), a.Since.Add(time.Duration(len(heights)/2) * a.Step).Format(layout), "now"}
	return c
}

// Rankings draws the turns by state, and the busiest actions and tenants.
func (a activity) Rankings() []ranking {
	turns := ranking{ID: "turn-states", Title: "Turns by state", Note: "Those that began in this time, as they are now."}
	if a.TurnsCut {
		turns.Note = "The newest " + number(store.MaxRecentTurns) + ", as they are now."
	}
	for _, state := range store.TurnStates() {
		if n := a.Turns[state]; n > 0 {
			turns.Bars = append(turns.Bars, bar{Name: words(state), Class: cmp.Or(tone(state), "plain"), Count: n, Link: link("turns", "state", state, "tenant", a.Tenant)})
		}
	}
	actions := ranking{ID: "busiest-actions", Title: "Busiest actions", Note: "By audit rows."}
	for _, c := range a.Actions {
		actions.Bars = append(actions.Bars, bar{Name: c.Name, Count: c.Count, Link: a.rows(a.Since, "action", c.Name)})
	}
	all := []ranking{turns, actions}
	if a.Tenant == "" {
		all = append(all, a.BusiestTenants())
	}
	for _, r := range all {
		r.scale()
	}
	return all
}

// BusiestTenants leads to their pages, and from there to their rows.
func (a activity) BusiestTenants() ranking {
	r := ranking{ID: "busiest-tenants", Title: "Busiest tenants", Note: "By audit rows."}
	for _, c := range a.Tenants {
		to := link("tenant", "tenant", c.Name, "since", a.Period)
		if c.Name == store.NoTenant {
			to = a.rows(a.Since, "tenant", c.Name)
		}
		r.Bars = append(r.Bars, bar{Name: c.Name, Count: c.Count, Link: to})
	}
	r.scale()
	return r
}

func (r ranking) scale() {
	var most int64
	for _, b := range r.Bars {
		most = max(most, b.Count)
	}
	for i, b := range r.Bars {
		r.Bars[i].Size = max(percent(b.Count, most), 1)
	}
}

// rows returns the address of an audit search.
func (a activity) rows(since time.Time, pairs ...string) string {
	return link("audit", slices.Concat([]string{"since", when(since), "tenant", a.Tenant, "thorough", "true"}, pairs)...)
}

// link takes names and values in turn, and leaves out the empty ones.
func link(page string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return address(page, query)
}

func percent[N ~int64](part, whole N) float64 { return 100 * float64(part) / float64(whole) }

// roundUp returns a round number whose half is whole too.
func roundUp(n int64) int64 {
	for power := int64(1); ; power *= 10 {
		for _, round := range []int64{2, 4, 6, 8, 10} {
			if round*power >= n {
				return round * power
			}
		}
	}
}

// Half is the value at the middle line.
func (c timeChart) Half() int64 { return c.Top / 2 }

// number groups the digits of a count.
func number(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
