package cli

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/cli/settings"
	"github.com/writegate/writegate/operator"
)

type tenantCommand struct {
	format `embed:""`
	signed `embed:""`
	Status tenantStatus `cmd:"" help:"Show a tenant's state, or list the frozen and half erased tenants."`
	Export tenantExport `cmd:"" help:"Write a tenant's rows and the gate's records of it to a file."`
	Import tenantImport `cmd:"" help:"Add the tenant of a file, whole or not at all."`
	Erase  tenantErase  `cmd:"" help:"Delete a tenant for good, or go on with that."`
	Freeze tenantFreeze `cmd:"" help:"Stop a tenant's calls, turns and deliveries, on every node."`
	Thaw   tenantThaw   `cmd:"" help:"Let a frozen tenant work again."`
}

// operate is invocation.operate with the secrets, by which an import tells whether both sides have the same.
func (c *tenantCommand) operate(ctx context.Context, in *invocation, work func(*operator.Desk) error) error {
	s, err := in.settings()
	if err != nil {
		return err
	}
	if s.Secret == "" && !s.Production && fileExists(filepath.Join(in.data, settings.SecretFile)) {
		if s.Secret, err = settings.DevelopmentSecret(in.data); err != nil {
			return err
		}
	}
	config := writegate.Config{Environment: writegate.Development, WithoutRLS: true, Logger: in.log}
	if s.Secret != "" {
		config.Secrets = slices.Concat([]string{s.Secret}, s.OldSecrets)
	}
	return in.withStore(ctx, func(opened writegate.Store) error {
		gate, err := writegate.New(opened, config)
		if err != nil {
			return err
		}
		return errors.Join(work(operator.New(gate).As(c.actor())), gate.Shutdown(ctx))
	})
}

// showProgress prints a line when a stage begins, and then at most one a second.
func showProgress(in *invocation) func(operator.TenantProgress) {
	var stage string
	var last time.Time
	return func(p operator.TenantProgress) {
		if p.Stage == stage && time.Since(last) < time.Second {
			return
		}
		switch stage, last = p.Stage, time.Now(); {
		case stage == "waiting":
			printf(in.stderr, "waiting for %s: %d under way\n", p.Subject, p.Count)
		case p.Subject == "":
			printf(in.stderr, "%s %d rows\n", stage, p.Count)
		default:
			printf(in.stderr, "%s %s: %d rows so far\n", stage, cell(p.Subject), p.Count)
		}
	}
}

func (c *tenantCommand) printReport(in *invocation, done string, r operator.TenantReport) error {
	for _, warning := range r.Warnings {
		printf(in.stderr, "Warning: %s.\n", cell(warning))
	}
	if c.JSON {
		return printJSON(in.stdout, r)
	}
	if len(r.Tables) > 0 {
		if err := printTable(in.stdout, "TABLE ROWS", r.Tables, func(t operator.TableRows) []string {
			return []string{t.Table, strconv.FormatInt(t.Rows, 10)}
		}); err != nil {
			return err
		}
	}
	printf(in.stdout, "%s %d rows of %s.\n", done, r.Rows, cell(r.Tenant))
	return nil
}

func statusCells(s operator.TenantStatus) []string { return []string{s.Tenant, string(s.State)} }

func (c *tenantCommand) printStatus(ctx context.Context, in *invocation, desk *operator.Desk, tenant string) error {
	status, err := desk.ShowTenant(ctx, tenant)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return printJSON(in.stdout, status)
	}
	return printTable(in.stdout, "TENANT STATE", []operator.TenantStatus{status}, statusCells)
}

// noteState tells what an export, or a failure, has left the tenant in. It outlives an interrupt.
func noteState(ctx context.Context, in *invocation, desk *operator.Desk, tenant string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if s, _ := desk.ShowTenant(ctx, tenant); s.State == operator.TenantFreezing || s.State == operator.TenantFrozen {
		printf(in.stderr, "The tenant is %s here until `writegate tenant thaw` or `writegate tenant erase`.\n", s.State)
	}
}

type tenantStatus struct {
	Tenant string `arg:"" optional:"" help:"The tenant (default: all that are not active)."`
	paging `embed:""`
}

func (c *tenantStatus) Run(ctx context.Context, in *invocation, parent *tenantCommand) error {
	return parent.operate(ctx, in, func(desk *operator.Desk) error {
		if c.Tenant != "" {
			return parent.printStatus(ctx, in, desk, c.Tenant)
		}
		list, next, err := desk.ListFrozenTenants(ctx, operator.TenantQuery{Cursor: c.Cursor, Limit: c.Limit})
		if err != nil {
			return err
		}
		return printPage(in, parent.format, "tenants", list, next, "TENANT STATE", statusCells)
	})
}

type tenantFreeze struct {
	Tenant string `arg:"" help:"The tenant."`
}

func (c *tenantFreeze) Run(ctx context.Context, in *invocation, parent *tenantCommand) error {
	return parent.operate(ctx, in, func(desk *operator.Desk) error {
		if err := desk.FreezeTenant(ctx, c.Tenant, operator.FreezeOptions{Progress: showProgress(in)}); err != nil {
			noteState(ctx, in, desk, c.Tenant)
			return err
		}
		return parent.printStatus(ctx, in, desk, c.Tenant)
	})
}

type tenantThaw struct {
	Tenant string `arg:"" help:"The tenant."`
}

func (c *tenantThaw) Run(ctx context.Context, in *invocation, parent *tenantCommand) error {
	return parent.operate(ctx, in, func(desk *operator.Desk) error {
		if err := desk.ThawTenant(ctx, c.Tenant); err != nil {
			return err
		}
		return parent.printStatus(ctx, in, desk, c.Tenant)
	})
}

type tenantExport struct {
	Tenant string `arg:"" help:"The tenant."`
	File   string `required:"" placeholder:"FILE" help:"A new file, compressed if its name ends in .gz; - is standard output."`
	Freeze bool   `help:"First stop the tenant, until it is thawed or erased. A move needs this."`
}

func (c *tenantExport) Run(ctx context.Context, in *invocation, parent *tenantCommand) error {
	return parent.operate(ctx, in, func(desk *operator.Desk) (err error) {
		defer noteState(ctx, in, desk, c.Tenant)
		var report operator.TenantReport
		export := func(w io.Writer) (err error) {
			report, err = desk.ExportTenant(ctx, c.Tenant, w, operator.ExportOptions{Freeze: c.Freeze, Progress: showProgress(in)})
			return err
		}
		told := *in
		if c.File == "-" {
			told.stdout, err = in.stderr, export(in.stdout)
		} else {
			err = writeNewFile(c.File, export)
		}
		switch {
		case errors.Is(err, writegate.CodeNotFound):
			return fmt.Errorf("the tenant %q has no rows here", c.Tenant)
		case err != nil:
			return err
		}
		return parent.printReport(&told, "Exported", report)
	})
}

// writeNewFile gives the file its name only once it is whole and on the disk, since the
// next step may be to erase what it holds. Only its owner can read it.
func writeNewFile(path string, write func(io.Writer) error) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists already; name a new file", cell(path))
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", cell(path), err)
	}
	defer os.Remove(file.Name())
	if strings.EqualFold(filepath.Ext(path), ".gz") {
		zipped := gzip.NewWriter(file)
		err = errors.Join(write(zipped), zipped.Close())
	} else {
		err = write(file)
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	// Not every system can sync a folder.
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = folder.Sync(), folder.Close()
	}
	return nil
}

type tenantImport struct {
	File string `required:"" placeholder:"FILE" help:"An export, which may be compressed with gzip; - is standard input."`
}

func (c *tenantImport) Run(ctx context.Context, in *invocation, parent *tenantCommand) (err error) {
	file := os.Stdin
	if c.File != "-" {
		if file, err = os.Open(c.File); err != nil {
			return err
		}
		defer file.Close()
	}
	return parent.operate(ctx, in, func(desk *operator.Desk) error {
		report, err := desk.ImportTenant(ctx, file, operator.ImportOptions{Progress: showProgress(in)})
		if err != nil {
			return err
		}
		return parent.printReport(in, "Imported", report)
	})
}

type tenantErase struct {
	Tenant     string `arg:"" help:"The tenant."`
	Yes        bool   `help:"Confirm that its rows, audit log, turns and events are to be deleted."`
	KeepFrozen bool   `help:"Go on refusing the name afterwards, until it is thawed."`
}

func (c *tenantErase) Validate() error {
	if !c.Yes {
		return errors.New("erasing cannot be undone; add --yes to do it")
	}
	return nil
}

func (c *tenantErase) Run(ctx context.Context, in *invocation, parent *tenantCommand) error {
	return parent.operate(ctx, in, func(desk *operator.Desk) error {
		report, err := desk.EraseTenant(ctx, c.Tenant, operator.EraseOptions{KeepFrozen: c.KeepFrozen, Progress: showProgress(in)})
		if err != nil {
			noteState(ctx, in, desk, c.Tenant)
			return err
		}
		return parent.printReport(in, "Erased", report)
	})
}
