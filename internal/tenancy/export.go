package tenancy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// CheckExport fails if Export would at once, so that a misspelt name is not frozen for it.
func (j *Job) CheckExport(ctx context.Context) (state store.TenantState, err error) {
	err = j.read(ctx, func(db store.TenantRows, l *layout, facts store.TenantFacts) error {
		if state = facts.State; state == store.Erasing {
			return ErrErasing
		}
		table, err := l.firstWithRows(ctx, db, true)
		if err == nil && table == "" {
			return ErrNoTenant
		}
		return err
	})
	return state, err
}

// Export writes one snapshot. frozen says that Freeze has returned. After an error the
// file lacks its last line, and so cannot be imported.
func (j *Job) Export(ctx context.Context, to io.Writer, frozen bool) error {
	w := newWriter(to)
	err := j.read(ctx, func(db store.TenantRows, l *layout, facts store.TenantFacts) error {
		switch {
		case facts.State == store.Erasing:
			return ErrErasing
		case frozen && facts.State != store.Frozen:
			return errThawed
		}
		outsiders, err := l.outsiders(ctx, db)
		if err != nil {
			return err
		}
		disputed, err := l.disputed(ctx, db)
		if err != nil {
			return err
		}
		j.Warnings = slices.Concat(l.gaps(), disputed)
		for _, outsider := range outsiders {
			j.Warnings = append(j.Warnings, outsider+", and are not in the file")
		}
		h := header{
			Format: formatName, Version: formatVersion, Store: l.Store, Tenant: j.Tenant, ExportedAt: time.Now().UTC(), Frozen: frozen,
			SecretCheck: j.secretKey().Sum([]byte(j.Tenant)), TokenFloor: facts.TokenFloor, ChannelFloor: facts.ChannelFloor,
		}
		if b := facts.Block; b != nil {
			h.Block = &block{b.Reason, b.Until}
		}
		if err := writeObject(w, h); err != nil {
			return err
		}
		for _, t := range l.moving() {
			if err := j.exportTable(ctx, w, db, t); err != nil {
				return fmt.Errorf("exporting %s: %w", label(t.Name, t.Gate), err)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// The file must not pass for the tenant's last state if it has gone on since.
	if frozen {
		if state, err := j.State(ctx); err != nil || state == store.Active || state == store.Freezing {
			return cmp.Or(err, errThawed)
		}
	}
	return w.end()
}

func (j *Job) exportTable(ctx context.Context, w *writer, db store.TenantRows, t store.Table) error {
	if err := writeObject(w, section{t.Name, t.Gate, t.Columns}); err != nil {
		return err
	}
	name := label(t.Name, t.Gate)
	return db.Each(ctx, t, func(row []any) error {
		j.count("exporting", name, 1)
		return cmp.Or(ctx.Err(), w.row(row))
	})
}
