package main

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/internal/testkit/pgtest"
)

// The nodes of an upgrade.
const (
	oldNode = iota
	newNode
)

func version(node int) string { return []string{"old", "new"}[node] }

// upgrade is a site whose nodes are the release and the working tree.
type upgrade struct {
	*site
	seed   uint64
	stored stored
}

// step is one stage of an upgrade. Its error is about what the history cannot show.
type step struct {
	name string
	run  func() error
}

// errMaybeStarved marks a failure that a sound node also causes if it gets no
// processor for a claim's life. The step is then repeated.
var errMaybeStarved = errors.New("unless a node was starved")

const stepRounds = 5

// checkUpgrade reports whether the programs kept the promises together, on both stores.
func checkUpgrade(h *harness, seed uint64, release string) bool {
	programs, c := []string{oldNode: release, newNode: h.copies(1)[0]}, service.Config{Timeout: 10 * service.ClaimLife}
	sites := []*site{postgresSite(h, "PostgreSQL", pgtest.StartServer(h).NewDB(h), programs, c), sqliteSite(h, programs, c)}
	passed := make([]bool, len(sites))
	var running sync.WaitGroup
	for i, s := range sites {
		running.Go(func() { passed[i] = (&upgrade{site: s.start(1), seed: seed}).run() })
	}
	running.Wait()
	return !slices.Contains(passed, false)
}

func (u *upgrade) steps() []step {
	steps := []step{
		{"the old node stores a result, a session, a turn and an event", u.store},
		{"the old node serves through the migration, and then races the new one", u.migrateUnderLoad},
		{"the release's functions and columns are still there", u.keepObjects},
		{"the new node alone takes up what was stored, and the old one restarts", u.takeUpStored},
	}
	for from, to := range []int{oldNode: newNode, newNode: oldNode} {
		add := func(name string, run func(from, to int) error) {
			steps = append(steps, step{fmt.Sprintf("%s to %s: %s", version(from), version(to), name), func() error { return run(from, to) }})
		}
		add("a session works, rotates and ends", u.shareSession)
		add("a rate limit is shared", u.shareQuota)
		add("a used key refuses another input", u.reuseKey)
		add("a renewed key and lease exclude", u.holdClaim)
		add("a key alone excludes", u.holdKey)
		// These need a wire to the database.
		if u.nodes[from].back != nil {
			add("an overtaken holder is fenced", u.overtake)
			add("a COMMIT whose reply is lost is found and replayed", u.loseCommitReply)
		}
		add("a key, a lease, turns and events pass on after a kill", u.handOver)
	}
	return append(steps,
		step{"the old node passes on messages, wakes a parent and leaves OnAbort to the new one", u.endAgentsOnOld},
		step{"the old node takes no refusal that committed for a success", u.replayRefusals},
		step{"both nodes replay every result", u.replayAll})
}

func (u *upgrade) run() bool {
	for _, s := range u.steps() {
		began, err := time.Now(), errMaybeStarved
		for round := 0; round < stepRounds && errors.Is(err, errMaybeStarved); round++ {
			err = s.run()
		}
		if err = errors.Join(err, u.wrongAnswers()); err != nil {
			fmt.Printf("%s: FAILED  %s:\n%v\n", u.name, s.name, err)
			u.note(func(h *history) { u.save(*h) })
			return false
		}
		fmt.Printf("%s: ok  %s (%v)\n", u.name, s.name, time.Since(began).Round(100*time.Millisecond))
	}
	return u.judge(append(checks(), mixedChecks()...), (*history).mixedWork)
}

// wrongAnswers runs the checks that need only the answers so far.
func (u *upgrade) wrongAnswers() (err error) {
	u.note(func(h *history) {
		for name, list := range h.violations(append(mixedChecks(), check{coded, checkCodes})) {
			err = errors.Join(err, fmt.Errorf("VIOLATED  %s, %d times: %s", name, len(list), list[0]))
		}
	})
	return err
}

// commit returns what a write committed on the node.
func (u *upgrade) commit(w write, node int) (service.Commit, error) {
	last := u.insist(w, node)
	return last.Result, want(last.exchange, succeeded, "a write")
}
