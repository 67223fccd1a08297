package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/writegate/writegate"
)

const maxRounds = 8

// move is what the model says next: a tool to call, or else the reply.
type move struct{ Tool, Reply string }

// approval tells a reviewer where to answer.
type approval struct{ turn, signal string }

// agent writes to out in place of a chat and a payment service.
type agent struct {
	out       io.Writer
	approvals chan approval
}

// answer runs again from the top after the approval, and after any crash. The
// transcript is rebuilt from the records, so the model is never asked twice.
func (a *agent) answer(ctx context.Context, t *writegate.Turn, message string) (string, error) {
	transcript := []string{message}
	for round := range maxRounds {
		next, err := writegate.Step(ctx, t, fmt.Sprint("think ", round), func(context.Context) (move, error) {
			fmt.Fprintf(a.out, "model: reads %q\n", transcript[len(transcript)-1])
			return model(transcript), nil
		})
		if err != nil {
			return "", err
		}
		if next.Tool == "" {
			return writegate.Perform(ctx, t, "reply", a.say("chat", next.Reply))
		}
		result, err := a.call(ctx, t, fmt.Sprint(next.Tool, " ", round), next.Tool)
		if err != nil {
			return "", err
		}
		transcript = append(transcript, result)
	}
	return "", writegate.Permanent(errors.New("the model called too many tools"))
}

// call runs a tool. One that only reads is a step; one that acts is an effect.
func (a *agent) call(ctx context.Context, t *writegate.Turn, name, tool string) (string, error) {
	if tool == "look up" {
		return writegate.Step(ctx, t, name, func(context.Context) (string, error) { return "order 7 cost 40", nil })
	}
	signal := "approve " + name
	if _, err := writegate.Perform(ctx, t, "ask "+name, a.ask(approval{t.ID(), signal})); err != nil {
		return "", err
	}
	// After a day without an answer, approved is false.
	if approved, _, err := writegate.Await[bool](ctx, t, signal, 24*time.Hour); err != nil || !approved {
		return "not approved", err
	}
	return writegate.Perform(ctx, t, name, a.say("payments", "refunded 40"))
}

func (a *agent) say(receiver, text string) writegate.Effect[string] {
	return writegate.Effect[string]{Send: func(context.Context, writegate.Attempt) (string, error) {
		_, err := fmt.Fprintf(a.out, "%s: %s\n", receiver, text)
		return text, err
	}}
}

// ask would rather trouble the reviewer twice than wait for an operator.
func (a *agent) ask(request approval) writegate.Effect[struct{}] {
	return writegate.Effect[struct{}]{OnDoubt: writegate.Resend, Send: func(ctx context.Context, _ writegate.Attempt) (struct{}, error) {
		select {
		case a.approvals <- request:
			return struct{}{}, nil
		case <-ctx.Done():
			return struct{}{}, writegate.NotSent(ctx.Err())
		}
	}}
}

// model is a script in place of a language model.
func model(transcript []string) move {
	switch last := transcript[len(transcript)-1]; {
	case strings.HasPrefix(last, "Please refund"):
		return move{Tool: "look up"}
	case strings.HasPrefix(last, "order"):
		return move{Tool: "refund"}
	case strings.HasPrefix(last, "refunded"):
		return move{Reply: "Your refund is on its way."}
	case last == "not approved":
		return move{Reply: "I cannot refund this order."}
	}
	return move{Reply: "You are welcome."}
}
