package operator

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/tenancy"
)

// The refusals of work on a whole tenant.
var (
	// ErrBadFile refuses a file that is damaged, of another version or kind of store, or
	// has a table or a column that the database lacks.
	ErrBadFile = tenancy.ErrBadFile
	// ErrTenantExists refuses to import a tenant that has rows here.
	ErrTenantExists = tenancy.ErrExists
	// ErrCollision refuses to import a row whose id, or other unique value, is taken.
	ErrCollision = store.ErrCollision
	// ErrTenantErasing refuses all but EraseTenant for a tenant that is half erased.
	ErrTenantErasing = tenancy.ErrErasing
)

// TenantState says whether a tenant can work.
type TenantState string

// The states of a tenant. In all but the first its calls get a retryable 503.
const (
	// TenantActive is also the state of a name that nobody has used.
	TenantActive TenantState = "active"
	// TenantFreezing starts nothing new, but earlier work may still commit. If the freeze was
	// interrupted, it stays so until it is frozen again or thawed.
	TenantFreezing TenantState = "freezing"
	TenantFrozen   TenantState = "frozen"
	// TenantErasing is being erased, or was left half erased.
	TenantErasing TenantState = "erasing"
)

// TenantStatus is a tenant with its state.
type TenantStatus struct {
	Tenant string      `json:"tenant"`
	State  TenantState `json:"state"`
}

// TenantProgress says how far the work on a tenant has got.
type TenantProgress struct {
	// Stage is "waiting", "exporting", "importing", "checking" or "erasing".
	Stage string `json:"stage"`
	// While waiting, Count is how many of Subject are under way: "calls", "turns", "sends",
	// "deliveries" or "transactions". Otherwise Subject is a table, and Count the stage's rows so far.
	Subject string `json:"subject"`
	Count   int64  `json:"count"`
}

// TenantReport says what was exported, imported or erased.
type TenantReport struct {
	Tenant string `json:"tenant"`
	Rows   int64  `json:"rows"`
	// Tables leaves out those without rows. Erasing counts a turn's steps with the turn.
	Tables []TableRows `json:"tables"`
	// Warnings are for the operator to read.
	Warnings []string `json:"warnings"`
}

// TableRows counts a tenant's rows in one table.
type TableRows struct {
	Table string `json:"table"`
	Rows  int64  `json:"rows"`
}

// FreezeOptions are the optional parts of FreezeTenant.
type FreezeOptions struct {
	// Progress, here and in the other options, gets one call at a time, and holds the work up.
	Progress func(TenantProgress)
}

// ExportOptions are the optional parts of ExportTenant.
type ExportOptions struct {
	// Freeze calls FreezeTenant first. The tenant stays frozen, also if the export then fails.
	Freeze   bool
	Progress func(TenantProgress)
}

// ImportOptions are the optional parts of ImportTenant.
type ImportOptions struct {
	Progress func(TenantProgress)
}

// EraseOptions are the optional parts of EraseTenant.
type EraseOptions struct {
	// KeepFrozen goes on refusing the name until it is thawed, so that a caller who has not
	// heard of a move cannot begin the tenant anew.
	KeepFrozen bool
	Progress   func(TenantProgress)
}

// TenantQuery selects a page of tenants.
type TenantQuery struct {
	// Cursor is empty for the first page.
	Cursor string
	// Limit defaults to 100, and is at most 1,000.
	Limit int
}

// ShowTenant returns a tenant's state. The restricted role is enough.
func (d *Desk) ShowTenant(ctx context.Context, tenant string) (TenantStatus, error) {
	if err := checkTenant(tenant); err != nil {
		return TenantStatus{}, d.gate.Coded(err)
	}
	state, err := d.job(tenant, nil).State(ctx)
	if err != nil {
		return TenantStatus{}, d.gate.Coded(err)
	}
	return TenantStatus{tenant, cmp.Or(TenantState(state), TenantActive)}, nil
}

// ListFrozenTenants returns a page of the tenants that are not active, by name, and the
// cursor of the next page, which is empty after the last. The restricted role is enough.
func (d *Desk) ListFrozenTenants(ctx context.Context, q TenantQuery) (list []TenantStatus, next string, err error) {
	from, err := base64.RawURLEncoding.DecodeString(q.Cursor)
	if err != nil || checkOptionalTenant(string(from)) != nil {
		return nil, "", d.gate.Coded(badCursor())
	}
	limit := pageLimit(q.Limit)
	found, err := d.gate.Store.TenantStates(ctx, string(from), limit+1)
	if err != nil {
		return nil, "", d.gate.Coded(err)
	}
	if len(found) > limit {
		found, next = found[:limit], base64.RawURLEncoding.EncodeToString([]byte(found[limit].Tenant))
	}
	for _, s := range found {
		list = append(list, TenantStatus{s.Tenant, TenantState(s.State)})
	}
	return list, next, nil
}

// FreezeTenant stops a tenant's calls, turns, schedules and deliveries, until it is thawed or
// erased. It returns once what was under way has ended, so it must not run inside a
// transaction. Every node must have this release. It may be repeated.
func (d *Desk) FreezeTenant(ctx context.Context, tenant string, o FreezeOptions) error {
	row, err := d.tenantRow("freeze", tenant, nil)
	if err == nil {
		err = d.job(tenant, o.Progress).Freeze(ctx, &row)
	}
	return d.gate.Coded(err)
}

// ThawTenant lets a frozen tenant work again. Do not thaw one that was imported elsewhere:
// its turns would run on both sides.
func (d *Desk) ThawTenant(ctx context.Context, tenant string) error {
	row, err := d.tenantRow("thaw", tenant, nil)
	if err == nil {
		err = d.job(tenant, nil).Thaw(ctx, row)
	}
	d.gate.Turns.Wake()
	return d.gate.Coded(err)
}

// ExportTenant streams one snapshot of a tenant's rows and the gate's records of it. A
// tenant without any is not_found. After an error, what was written cannot be imported.
func (d *Desk) ExportTenant(ctx context.Context, tenant string, to io.Writer, o ExportOptions) (TenantReport, error) {
	job := d.job(tenant, o.Progress)
	err := d.export(ctx, job, to, o)
	if errors.Is(err, tenancy.ErrNoTenant) {
		err = fmt.Errorf("%w: %w", writegate.CodeNotFound, err)
	}
	return reportOf(job), d.gate.Coded(err)
}

func (d *Desk) export(ctx context.Context, job *tenancy.Job, to io.Writer, o ExportOptions) error {
	row, err := d.tenantRow("export", job.Tenant, nil)
	if err != nil {
		return err
	}
	state, err := job.CheckExport(ctx)
	if err != nil {
		return err
	}
	frozen := o.Freeze || state == store.Frozen
	if frozen {
		if err := d.FreezeTenant(ctx, job.Tenant, FreezeOptions{o.Progress}); err != nil {
			return err
		}
	}
	// First, since the rows have left also if the export then fails.
	row.Outcome = "started"
	if err := d.gate.Store.AppendAudit(ctx, store.NoTenant, row); err != nil {
		return err
	}
	return job.Export(ctx, to, frozen)
}

// ImportTenant adds the tenant of an export, which may be compressed with gzip, in one
// commit or not at all. Its turns and deliveries then go on here, unless it was frozen here.
func (d *Desk) ImportTenant(ctx context.Context, from io.Reader, o ImportOptions) (TenantReport, error) {
	job := d.job("", o.Progress)
	err := d.checkAuthor()
	if err == nil {
		err = job.Import(ctx, from, func() (store.Audit, error) {
			return d.tenantRow("import", job.Tenant, map[string]int64{"rows": job.Rows})
		})
	}
	d.gate.Turns.Wake()
	return reportOf(job), d.gate.Coded(err)
}

// EraseTenant freezes a tenant, and deletes its rows and the gate's records of it for good.
// After an error, call it again to go on. One audit row tells of it, and names only the tenant.
func (d *Desk) EraseTenant(ctx context.Context, tenant string, o EraseOptions) (TenantReport, error) {
	job, then := d.job(tenant, o.Progress), store.Active
	if o.KeepFrozen {
		then = store.Frozen
	}
	row, err := d.tenantRow("erase", tenant, nil)
	if err == nil {
		err = job.Erase(ctx, row, then)
	}
	return reportOf(job), d.gate.Coded(err)
}

func checkTenant(tenant string) error { return refuse("tenant", input.TenantFault(tenant)) }

// tenantRow checks the tenant and the author of an audit row.
func (d *Desk) tenantRow(verb, tenant string, counts map[string]int64) (store.Audit, error) {
	if err := cmp.Or(d.checkAuthor(), checkTenant(tenant)); err != nil {
		return store.Audit{}, err
	}
	row, err := d.auditRow("writegate.tenant."+verb, writegate.Resource{Type: "tenant", ID: tenant}, counts)
	if counts == nil {
		row.Changes = ""
	}
	return row, err
}

func (d *Desk) job(tenant string, progress func(TenantProgress)) *tenancy.Job {
	job := &tenancy.Job{Store: d.gate.Store, Tenant: tenant, Secrets: d.gate.Secrets()}
	if progress != nil {
		job.Progress = func(p tenancy.Progress) { progress(TenantProgress(p)) }
	}
	return job
}

func reportOf(job *tenancy.Job) TenantReport {
	r := TenantReport{Tenant: job.Tenant, Rows: job.Rows, Tables: []TableRows{}, Warnings: append([]string{}, job.Warnings...)}
	for _, t := range job.Tables {
		r.Tables = append(r.Tables, TableRows(t))
	}
	return r
}
