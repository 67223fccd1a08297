package postgres

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// A busy node's turns make many small records, and a transaction costs more than a record.
// So those that come while commits are under way share the next. A lone one waits for nothing.
const (
	// groupsAtOnce lets one group work while the other waits for the disk.
	groupsAtOnce = 2
	// groupWait is how long a record waits for the commits before it, which may be held up.
	groupWait = 5 * time.Millisecond
	// groupBytes is the size from which a record goes alone.
	groupBytes = 64 << 10
	// An action may keep a turn locked for long, and two groups may lock in opposite orders.
	// The group then gives up, and each record goes alone, so that only the one waits.
	groupLocksSQL = `SELECT set_config('lock_timeout', '50ms', true)`
)

// groups gathers the records of a store.
type groups struct {
	mu sync.Mutex
	// waiting have not been sent. sending counts the groups that have.
	waiting []*record
	sending int
}

// record is a call of one of the turns' SQL functions, which answer with a text.
type record struct {
	add func(*trip)
	// lead tells it to send those that wait. The rest is final once done is closed.
	lead, done chan struct{}
	answer     string
	err        error
	alone      bool
}

// record is ask for a statement that add adds, with values of that size.
func (s *pgStore) record(ctx context.Context, size int, add func(*trip)) (string, error) {
	r, g := &record{add: add, lead: make(chan struct{}, 1), done: make(chan struct{})}, &s.groups
	if size < groupBytes {
		if group := g.join(ctx, r); group != nil {
			s.sendGroup(ctx, group)
			g.finish(group)
		}
		select {
		case <-r.done:
		case <-ctx.Done():
			return "", ctx.Err()
		}
		if !r.alone {
			return r.answer, r.err
		}
	}
	s.sendGroup(ctx, []*record{r})
	return r.answer, r.err
}

// join returns the group that r is to send, or nil if another has taken it along or ctx has ended.
func (g *groups) join(ctx context.Context, r *record) []*record {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.waiting = append(g.waiting, r); g.sending >= groupsAtOnce {
		g.mu.Unlock()
		patience := time.NewTimer(groupWait)
		select {
		case <-r.lead:
		case <-r.done:
		case <-patience.C:
		case <-ctx.Done():
		}
		patience.Stop()
		g.mu.Lock()
	}
	at := slices.Index(g.waiting, r)
	switch {
	case at < 0:
		return nil
	case ctx.Err() != nil:
		g.waiting = slices.Delete(g.waiting, at, at+1)
		return nil
	}
	group := g.waiting
	g.waiting = nil
	g.sending++
	return group
}

func (g *groups) finish(group []*record) {
	for _, r := range group {
		close(r.done)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.sending--; len(g.waiting) > 0 {
		select {
		case g.waiting[0].lead <- struct{}{}:
		default:
		}
	}
}

// sendGroup is durably for records. The functions have their own planner settings.
func (s *pgStore) sendGroup(ctx context.Context, group []*record) {
	err := s.briefly(ctx, s.actions, func(conn *pgx.Conn) error {
		p := s.newTrip(ctx, conn, false)
		p.add(beginControl)
		settings := awaitStandbySQL
		if len(group) > 1 {
			settings = groupSettingsSQL
		}
		first := p.add(settings) + 1
		for _, r := range group {
			r.add(p)
		}
		p.add("COMMIT")
		return s.sendFirst(p, func(statement int, row columns) {
			if statement >= first {
				group[statement-first].answer = string(row[0])
			}
		})
	})
	// One record's fault must not be the others'. After any other error the commit is in doubt.
	alone := err != nil && len(group) > 1 && savedNothing(err, true)
	for _, r := range group {
		r.err, r.alone = err, alone
	}
}

var groupSettingsSQL = groupLocksSQL + `, ` + awaitStandbyIf(`true`)
