package admin_test

import (
	"context"
	"fmt"
	"html"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/admintest"
	"github.com/writegate/writegate/internal/testkit/demotest"
	"github.com/writegate/writegate/operator"
)

type series struct {
	Code   string
	Total  int
	Counts []int
}

type activity struct {
	Since              time.Time
	Writes             series
	Refusals, Failures []series
	Turns              map[string]int
	Actions, Tenants   []store.NamedCount
}

func TestActivityAgreesWithTheAuditLog(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		admintest.FillAudit(t, s, 3000, 12, 9*24*time.Hour)
		admintest.FillAudit(t, s, 900, 12, 90*time.Minute)
		v, st := visit(t, admintest.NewHost(t, s), "owner"), store.Unseal(s.Open(t))
		count := func(since time.Time, where string) int {
			column := fmt.Sprintf("at >= to_timestamp(%d)", since.Unix())
			if s.IsSQLite() {
				column = fmt.Sprint("created_at >= ", since.UnixMicro())
			}
			return s.Count(t, s.Table("audit")+" WHERE "+column+" AND "+where)
		}
		check := func(when string) {
			for _, period := range []string{"1h", "24h", "1w"} {
				a, one := fetch[activity](v, "activity?since="+period), fetch[activity](v, "activity?tenant=tenant-3&since="+period)
				steps := 0
				for _, n := range a.Writes.Counts {
					steps += n
				}
				testkit.Equal(t, period+" "+when, []int{
					a.Writes.Total, steps, a.Refusals[0].Total, a.Failures[0].Total, int(a.Actions[0].Count), int(a.Tenants[0].Count), one.Writes.Total,
				}, []int{
					count(a.Since, "outcome = 'committed'"), a.Writes.Total, count(a.Since, "code = '"+a.Refusals[0].Code+"'"), count(a.Since, "code = '"+a.Failures[0].Code+"'"),
					count(a.Since, "action = '"+a.Actions[0].Name+"'"), count(a.Since, "tenant = '"+a.Tenants[0].Name+"'"),
					count(one.Since, "outcome = 'committed' AND tenant = 'tenant-3'"),
				})
			}
		}
		check("before counting")
		// As if Run had stopped some hours ago: the sums have steps that have left their spans since.
		var nodes sync.WaitGroup
		for range 3 {
			nodes.Go(func() {
				if err := st.CountAudit(t.Context(), time.Now().Add(-7*time.Hour)); err != nil {
					t.Error(err)
				}
			})
		}
		nodes.Wait()
		admintest.FillAudit(t, s, 200, 5, time.Minute)
		check("with old sums and new rows")
		testkit.Must(t, st.CountAudit(t.Context(), time.Now()))
		check("after counting")

		testkit.Must(t, st.CountAudit(t.Context(), time.Now().Add(8*24*time.Hour)))
		testkit.Equal(t, "sums a week later", s.Count(t, s.Table("activity"))+s.Count(t, s.Table("activity_totals")), 0)
		v.Get(t, "api/activity?since=2h").Want(t, 400, "input_invalid")
	})
}

func TestAnOpenTransactionHoldsUpNoCountAndIsCountedOnce(t *testing.T) {
	t.Parallel()
	s := testkit.Postgres(t)
	st := store.Unseal(s.Open(t))
	// begin leaves n audit rows uncommitted, and returns how to end that.
	begin := func(n int) func(string) {
		conn, err := pgx.Connect(t.Context(), s.OwnerURL)
		testkit.Must(t, err)
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
		run := func(sql string) {
			_, err := conn.Exec(t.Context(), sql)
			testkit.Must(t, err)
		}
		run(fmt.Sprintf(`BEGIN; INSERT INTO writegate.audit (tenant, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash)
			SELECT 'late', '', 'a', '', '', '', '', 'committed', '', '', '' FROM generate_series(1, %d)`, n))
		return run
	}
	read := func() (n int) {
		a, err := st.ReadActivity(t.Context(), store.ActivityQuery{Span: store.Spans()[1], Now: time.Now()})
		testkit.Must(t, err)
		for _, c := range a.Counts {
			n += int(c.Count)
		}
		return n
	}
	count := func(when string, want int) {
		var nodes errgroup.Group
		for range 3 {
			nodes.Go(func() error { return st.CountAudit(t.Context(), time.Time{}) })
		}
		testkit.Must(t, nodes.Wait())
		sum := testkit.Value[int](t, s, `SELECT sum(n)::bigint FROM writegate.activity_totals WHERE step = 3600`)
		testkit.Equal(t, "the sums and the answer "+when, []int{sum, read()}, []int{want, want})
	}
	long, short, large, undone := begin(1), begin(2), begin(6000), begin(4)
	admintest.FillAudit(t, s, 10, 1, time.Minute)
	count("beside open transactions", 10)
	short("COMMIT")
	testkit.Equal(t, "the answer before the count", read(), 12)
	count("after a commit inside the gap", 12)
	large("COMMIT")
	undone("ROLLBACK")
	admintest.FillAudit(t, s, 10, 1, time.Minute)
	count("after more than a batch", 6022)
	long("COMMIT")
	count("at the end", 6023)
	testkit.Equal(t, "gaps", s.Count(t, s.Table("activity_gaps")), 0)
}

func TestChartsThatAreBehindSaySoUntilRunHasCounted(t *testing.T) {
	t.Parallel()
	s := testkit.SQLite(t)
	admintest.FillAudit(t, s, 2*store.MaxUncounted, 3, 24*time.Hour)
	a, err := store.Unseal(s.Open(t)).ReadActivity(t.Context(), store.ActivityQuery{Span: store.Spans()[0], Now: time.Now()})
	testkit.Equal(t, "hours behind", []any{time.Since(a.Reached).Round(time.Hour), err}, []any{12 * time.Hour, nil})
	v := visit(t, admintest.NewHost(t, s), "owner")
	testkit.Eventually(t, "all is counted", func() bool {
		return fetch[activity](v, "activity").Writes.Total > 0 && !strings.Contains(v.Get(t, "").Body, "counted only up to")
	})
}

func TestEachCountLinksToItsRows(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		admintest.FillAudit(t, s, 150, 3, 3*time.Hour)
		h := admintest.NewHost(t, s)
		h.Turn(t, writegate.TurnParked, "tenant-1", "1")
		v := visit(t, h, "owner")
		for _, page := range []string{"?since=1d", "tenant?tenant=tenant-1&since=1w"} {
			body := v.Get(t, page).Want(t, 200, "").Body
			links := slices.Concat(
				regexp.MustCompile(`<a href="(audit[^"]*)">[^<]*</a> <span>(\d+)`).FindAllStringSubmatch(body, -1),
				regexp.MustCompile(`<a href="(audit[^"]*)">(\d+) `).FindAllStringSubmatch(body, -1))
			testkit.Equal(t, "there are links", len(links) > 8, true)
			for _, l := range links {
				testkit.Equal(t, l[1], fmt.Sprint(len(fetch[operator.AuditPage](v, html.UnescapeString(l[1])+"&limit=1000").Rows)), l[2])
			}
		}
		testkit.Equal(t, "parked", []int{fetch[activity](v, "activity").Turns["parked"], fetch[activity](v, "activity?tenant=tenant-2").Turns["parked"]}, []int{1, 0})
	})
}

func TestATimelineHasBranchesChildrenAndMessages(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		id := h.Conversation(t, "acme")
		v := visit(t, h, "owner")
		turn := fetch[operator.TurnDetail](v, "turn?id="+id)
		testkit.Equal(t, "children, unread messages", []int{len(turn.Children), len(turn.Inbox)}, []int{1, 1})
		_, body, _ := strings.Cut(v.Get(t, "turn?id="+id).Want(t, 200, "").Body, "Timeline")
		for _, next := range []string{"Started", "<strong>question", "And in blue?", "tools[1] /", `href="turn?id=` + turn.Children[0].ID + `">research`, "waits for a child", "still unread"} {
			var found bool
			if _, body, found = strings.Cut(body, next); !found {
				t.Fatalf("%q is missing, or out of order", next)
			}
		}
	})
}

// BenchmarkActivity times GET api/activity over 1,000,000 audit rows of 10,000 tenants, half of them
// from the last hour, with as many uncounted ones on top as it ever reads. "count" is the background work.
func BenchmarkActivity(b *testing.B) {
	const rows, tenants = 1_000_000, 10_000
	for name, open := range map[string]func(testing.TB) testkit.Site{"sqlite": testkit.SQLite, "postgres": testkit.Postgres} {
		b.Run(name, func(b *testing.B) {
			s := open(b)
			admintest.FillAudit(b, s, rows/2, tenants, 6*24*time.Hour)
			admintest.FillAudit(b, s, rows/2, tenants, time.Hour)
			st, start := store.Unseal(s.Open(b)), time.Now()
			testkit.Must(b, st.CountAudit(b.Context(), start))
			counting := time.Since(start)
			h := admintest.NewHost(b, s)
			c := (&demotest.Demo{URL: h.URL}).Client()
			for _, query := range []string{"since=1h", "since=1d", "since=1w", "since=1w&tenant=tenant-0"} {
				b.Run(query, func(b *testing.B) {
					testkit.Must(b, st.CountAudit(b.Context(), time.Now()))
					admintest.FillAudit(b, s, store.MaxUncounted, tenants, time.Second)
					for b.Loop() {
						c.Send(b, "GET", admintest.Prefix+"/api/activity?"+query, "", "Authorization", "Bearer ops").Want(b, 200, "")
					}
					b.ReportMetric(float64(counting.Microseconds())/rows, "count-µs/row")
				})
			}
		})
	}
}
