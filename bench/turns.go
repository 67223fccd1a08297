package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/dbos-inc/dbos-transact-golang/dbos"

	wg "github.com/writegate/writegate"
)

// turns compares three steps: one that computes, one that sends, and one that updates
// a row. Each client starts the work under its key and waits for the result.
func turns(l *lab, r *report) {
	d := l.newDatabase()
	results := l.race(headlineClients, dbosSteps(d), threeSteps(d, "turn", true), threeSteps(d, "turn without the barrier", false))
	r.add("Three steps, from the start to the result", headlineClients, results)
	r.TurnDBOS, r.PlainTurnDBOS = ratio(results[1], results[0]), ratio(results[2], results[0])
}

func draft(context.Context) (string, error) { return body, nil }

// threeSteps sends in an effect or, as DBOS does, in a step that a crash would repeat.
func threeSteps(d *database, name string, barrier bool) *contender {
	schema := "gate_" + strings.ToLower(rand.Text()[:8])
	s := &service{contender: d.enter(name, appRole, poolSize), prefix: schema + "."}
	s.gate = d.newGate(d.openStore(s.contender, schema), wg.Config{})
	job := get(wg.DefineTurn(s.gate, wg.TurnSpec[struct{}, int64]{
		Name: "item.announce",
		Run: func(ctx context.Context, t *wg.Turn, _ struct{}) (int64, error) {
			text, err := wg.Step(ctx, t, "draft", draft)
			if err != nil {
				return 0, err
			}
			if barrier {
				_, err = wg.Perform(ctx, t, "post", wg.Effect[string]{Send: func(ctx context.Context, _ wg.Attempt) (string, error) { return draft(ctx) }})
			} else {
				_, err = wg.Step(ctx, t, "post", draft)
			}
			if err != nil {
				return 0, err
			}
			return wg.TxStep(ctx, t, "save", func(ctx context.Context, db wg.DB) (revision int64, err error) {
				err = db.Tx().QueryRowContext(ctx, updateItem, text, t.Tenant(), name).Scan(&revision)
				return revision, err
			})
		},
	}))
	s.expect(1, "SELECT count(*) FROM "+s.prefix+"turns WHERE state = 'done'")
	s.expect(3, "SELECT count(*) FROM "+s.prefix+"turn_steps WHERE state = 'done'")
	s.run(d.lab)
	s.call = func(ctx context.Context, r request) error {
		id, err := job.StartAlone(ctx, r.tenant, struct{}{}, wg.StartOptions{StartKey: r.key})
		if err != nil {
			return err
		}
		return checkRevision(job.Wait(ctx, r.tenant, id))
	}
	return s.contender
}

// dbosSteps runs in the process that starts it, without a queue, which is its fastest form.
func dbosSteps(d *database) *contender {
	c, app, source := newDBOS(d)
	workflow := func(ctx dbos.Context, tenant string) (int64, error) {
		text, err := dbos.RunAsStep(ctx, draft, dbos.WithStepName("draft"))
		if err != nil {
			return 0, err
		}
		if _, err := dbos.RunAsStep(ctx, draft, dbos.WithStepName("post")); err != nil {
			return 0, err
		}
		return dbos.RunAsTransaction(ctx, source, func(ctx context.Context, tx dbos.Tx) (revision int64, err error) {
			err = tx.QueryRow(ctx, updateItem, text, tenant, c.name).Scan(&revision)
			return revision, err
		})
	}
	launch(c, app, workflow)
	c.expect(3, `SELECT count(*) FROM dbos.operation_outputs`)
	return c
}

func checkRevision(revision int64, err error) error {
	if err == nil && revision < 1 {
		return fmt.Errorf("the result is %d, not a revision", revision)
	}
	return err
}
