// Package cli is the writegate command. Each subcommand is one file, and one field
// of commands.
package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/writegate/writegate/internal/cli/settings"
)

type commands struct {
	EnvFile string `placeholder:"FILE" help:"Read settings from this file (default: gateway.env, if present)."`
	Data    string `placeholder:"DIR" default:"writegate-data" help:"Folder for the SQLite files and the development secret (default: ${default})."`

	Demo        demoCommand        `cmd:"" help:"Serve the demo, and print what to try."`
	Init        initCommand        `cmd:"" help:"Create PostgreSQL's restricted role, migrate, and write the env file."`
	Migrate     migrateCommand     `cmd:"" help:"Bring the gate's schema up to date, or print its SQL."`
	Doctor      doctorCommand      `cmd:"" help:"Check the settings, the schema and tenant isolation."`
	Backup      backupCommand      `cmd:"" help:"Copy both SQLite files to a new folder, also while the service runs."`
	Turns       turnsCommand       `cmd:"" help:"List, show, retry, cancel and resolve turns."`
	Schedules   schedulesCommand   `cmd:"" help:"List or remove schedules."`
	Events      eventsCommand      `cmd:"" help:"Show the backlog of events, and retry parked ones."`
	Tenant      tenantCommand      `cmd:"" help:"Export, import, erase, freeze or thaw a tenant."`
	Sessions    sessionsCommand    `cmd:"" help:"List or end an actor's sessions."`
	Audit       auditCommand       `cmd:"" help:"Search the audit log, newest first."`
	Maintenance maintenanceCommand `cmd:"" help:"Show, start or end maintenance."`
	Block       blockCommand       `cmd:"" help:"List, add or remove blocks on users, tenants and addresses."`
}

// invocation is what every command's Run method gets, beside a context.
type invocation struct {
	envFile, data string
	environ       []string
	// stdout takes results, and stderr all that is said about them.
	stdout, stderr io.Writer
	log            *slog.Logger
}

func (in *invocation) settings() (settings.Settings, error) {
	return settings.Load(in.envFile, in.environ)
}

// Run runs one command line, and returns its exit status: 1 for a failure, and 2
// for a command line that is wrong.
func Run(ctx context.Context, args, environ []string, stdout, stderr io.Writer) int {
	var root commands
	helped := false
	parser := kong.Must(&root, kong.Name("writegate"), kong.Description("Guarded writes for multi-tenant services."),
		kong.Writers(stdout, stderr), kong.Exit(func(int) { helped = true }), kong.ConfigureHelp(kong.HelpOptions{Compact: true}))
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if helped {
		return 0
	}
	if err != nil {
		printf(stderr, "writegate: %v; see writegate --help\n", err)
		return 2
	}
	command.BindTo(ctx, (*context.Context)(nil))
	err = command.Run(&invocation{root.EnvFile, root.Data, environ, stdout, stderr, slog.New(slog.NewTextHandler(stderr, nil))})
	if err != nil {
		printf(stderr, "writegate: %s\n", strings.TrimPrefix(err.Error(), "writegate: "))
		return 1
	}
	return 0
}

// printf is for messages. A terminal that has gone can be told nothing.
func printf(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }
