package tenancy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/writegate/writegate/internal/store"
)

// erasePasses lets the relay, or a trigger that keeps a history, add rows behind the first pass.
const erasePasses = 4

// Erase deletes the tenant in batches, and goes on where an earlier call has stopped. The
// audit row commits before the first batch, with the change of state, and so only once.
func (j *Job) Erase(ctx context.Context, row store.Audit, then store.TenantState) error {
	if needed, err := j.checkErase(ctx); err != nil || !needed && then == store.Active {
		return err
	}
	if err := j.Freeze(ctx, nil); err != nil && !errors.Is(err, ErrErasing) {
		return err
	}
	switch was, err := j.change(ctx, store.Erasing, &row, store.Frozen); {
	case err != nil:
		return err
	case was != store.Frozen && was != store.Erasing:
		return errThawed
	}
	err := j.eraseAll(ctx)
	if err == nil {
		err = j.Store.FinishErasing(ctx, j.Tenant, then)
	}
	if err == nil {
		return nil
	}
	if state, failed := j.State(ctx); failed == nil && state != store.Erasing {
		return nil // Another call has finished first, or only the reply was lost.
	}
	return fmt.Errorf("the tenant is half erased and stays frozen; erase it again to go on: %w", err)
}

func (j *Job) checkErase(ctx context.Context) (needed bool, err error) {
	err = j.read(ctx, func(db store.TenantRows, l *layout, facts store.TenantFacts) error {
		j.Warnings = l.gaps()
		outsiders, err := l.outsiders(ctx, db)
		if err != nil || len(outsiders) > 0 {
			return cmp.Or(err, fmt.Errorf("%s; change or delete them first, or make their table one of the tenants'", strings.Join(outsiders, "; ")))
		}
		if disputed, err := l.disputed(ctx, db); err != nil || len(disputed) > 0 {
			return cmp.Or(err, fmt.Errorf("%s; change or delete them first, or give their table a tenant column", strings.Join(disputed, "; ")))
		}
		table, err := l.firstWithRows(ctx, db, false)
		needed = table != "" || facts.State != store.Active || facts.Block != nil
		return err
	})
	return needed, err
}

func (j *Job) eraseAll(ctx context.Context) error {
	for pass := 0; ; pass++ {
		var (
			found *layout
			left  string
		)
		if err := j.read(ctx, func(db store.TenantRows, l *layout, _ store.TenantFacts) (err error) {
			found = l
			left, err = l.firstWithRows(ctx, db, false)
			return err
		}); err != nil || left == "" {
			return err
		}
		if pass == erasePasses {
			return fmt.Errorf("rows of %s remain: a trigger keeps them, or code outside the gate writes them", left)
		}
		for _, g := range slices.Backward(found.groups) {
			if found.followers[g.Tables[0].From] {
				continue
			}
			if err := j.eraseGroup(ctx, g); err != nil {
				return fmt.Errorf("erasing %s: %w", label(g.Tables[0].Name, g.Tables[0].Gate), err)
			}
		}
	}
}

func (j *Job) eraseGroup(ctx context.Context, g store.TableGroup) error {
	for {
		counts, err := j.Store.EraseRows(ctx, j.Tenant, g)
		if err != nil || slices.Max(counts) == 0 {
			return err
		}
		for i, t := range g.Tables {
			j.count("erasing", label(t.Name, t.Gate), counts[i])
		}
	}
}
