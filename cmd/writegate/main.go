// Command writegate serves the demo, prepares and checks a database, and does an
// operator's work from a terminal.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/writegate/writegate/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal drains; a second one then ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, os.Args[1:], os.Environ(), os.Stdout, os.Stderr))
}
