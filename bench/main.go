// Command bench measures the guarded write beside its peers. scripts/bench starts
// a PostgreSQL for it, and describes its flags.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"
)

const serverVariable = "WRITEGATE_TEST_POSTGRES"

type options struct {
	plan      plan
	scenarios []string
	json      bool
	profile   string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	o, err := parse(os.Args[1:])
	if err == nil {
		err = run(ctx, o, os.Getenv(serverVariable), os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parse(args []string) (o options, err error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	quick, soak, only := flags.Bool("quick", false, ""), flags.Bool("soak", false, ""), flags.String("only", "", "")
	noisy := flags.Bool("noisy", false, "")
	flags.BoolVar(&o.json, "json", false, "")
	flags.StringVar(&o.profile, "cpuprofile", "", "")
	o.plan, o.scenarios = fullPlan(), []string{"costs", "loopback", "hot", "turns", "delayed", "paths", "demo", "sqlite", "large", "overload"}

	if err = flags.Parse(args); err == nil && *soak && flags.NArg() > 0 {
		if o.plan.soak, err = time.ParseDuration(flags.Arg(0)); err != nil || o.plan.soak < time.Second {
			return o, fmt.Errorf("--soak takes a duration of a second or more, such as 90s or 10m, not %q", flags.Arg(0))
		}
		err = flags.Parse(flags.Args()[1:])
	}
	switch {
	case err != nil:
		return o, fmt.Errorf("%w; see scripts/bench --help", err)
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; see scripts/bench --help", flags.Arg(0))
	case *soak && (*quick || *only != ""):
		return o, errors.New("--soak runs alone, without --quick or --only")
	case *noisy && (*soak || *quick || *only != ""):
		return o, errors.New("--noisy runs alone, without --soak, --quick or --only")
	case *noisy:
		o.scenarios = []string{"noisy"}
	case *soak:
		o.scenarios = []string{"soak"}
	case *quick:
		o.plan.clients, o.plan.rounds, o.scenarios = []int{headlineClients}, 5, o.scenarios[:4]
	}
	if *only != "" {
		o.scenarios = strings.Fields(strings.ToLower(strings.ReplaceAll(*only, ",", " ")))
	}
	if i := slices.IndexFunc(o.scenarios, func(name string) bool { return scenarios()[name] == nil }); i >= 0 {
		return o, fmt.Errorf("there is no scenario %q; see scripts/bench --help", o.scenarios[i])
	}
	return o, nil
}

func run(ctx context.Context, o options, serverURL string, out io.Writer) error {
	if serverURL == "" {
		return fmt.Errorf("%s is not set; run scripts/bench, which starts a server", serverVariable)
	}
	if o.profile != "" {
		f, err := os.Create(o.profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	r, err := measure(ctx, o, serverURL)
	switch {
	case err != nil:
		return err
	case o.json:
		return json.NewEncoder(out).Encode(r)
	}
	_, err = io.WriteString(out, r.markdown())
	return err
}

func measure(ctx context.Context, o options, serverURL string) (*report, error) {
	r := &report{}
	for _, name := range o.scenarios {
		fmt.Fprintln(os.Stderr, "bench: measuring", name)
		err := withLab(ctx, serverURL, o.plan, func(l *lab) {
			r.Machine = l.describe()
			scenarios()[name](l, r)
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return r, nil
}
