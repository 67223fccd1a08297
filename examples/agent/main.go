// Command agent answers two messages of one conversation, each in a turn: a loop
// over a scripted model's tool calls, an approval, and a reply.
//
//	go run ./examples/agent
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/sqlite"
)

const tenant = "shop"

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "agent")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(ctx, filepath.Join(dir, "agent.db"))
	if err != nil {
		return err
	}
	defer store.Close()
	gate, err := writegate.New(store, writegate.Config{Environment: writegate.Development, WithoutRLS: true})
	if err != nil {
		return err
	}
	a := &agent{out: out, approvals: make(chan approval, 1)}
	answer, err := writegate.DefineTurn(gate, writegate.TurnSpec[string, string]{Name: "agent.answer", Run: a.answer})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	stopped := make(chan error, 1)
	go func() { stopped <- gate.Run(ctx) }()
	defer func() { err = errors.Join(err, gate.Shutdown(ctx), <-stopped) }()

	// The second message waits for the first, also while that waits for its approval.
	var last string
	for i, text := range []string{"Please refund order 7.", "Thanks!"} {
		o := writegate.StartOptions{StartKey: fmt.Sprint("message-", i), OrderKey: "conversation-1"}
		if last, err = answer.StartAlone(ctx, tenant, text, o); err != nil {
			return err
		}
	}
	select {
	case asked := <-a.approvals:
		fmt.Fprintln(out, "reviewer: approved")
		if err := gate.SignalTurn(ctx, tenant, asked.turn, asked.signal, true); err != nil {
			return err
		}
	case <-ctx.Done():
		return ctx.Err()
	}
	_, err = answer.Wait(ctx, tenant, last)
	return err
}
