package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/mail"
)

// room is the conversation's key and its channel. Both belong to the tenant, so each tenant has its own.
const room = "chat"

var changed = writegate.Event{Name: "changed", Channel: room}
var errNoCredits = errors.New("no credits left")

type none = struct{}
type question struct{ Text string }
type decision struct {
	Seq     int64 `json:"-" path:"seq"`
	Approve bool
}
type toolCall struct{ Tool, Input string }
type move struct {
	Text  string
	Calls []toolCall // The tools that the model wants called before it goes on.
}

type agent struct {
	pause          time.Duration
	mail           func(mail.Message) writegate.Effect[mail.Receipt]
	chat, research *writegate.TurnType[Message, string]
	digest         *writegate.TurnType[none, mail.Receipt]
}

func (a *agent) send(ctx context.Context, c *writegate.Call, q question) (none, error) {
	if q.Text = strings.TrimSpace(q.Text); q.Text == "" || len([]rune(q.Text)) > 4000 {
		return none{}, writegate.Invalid("Text", "Write 1 to 4,000 characters.")
	}
	m, err := post(ctx, c, Message{Role: "user", Text: q.Text}, 0)
	if err == nil { // The first message turns the digest on. Setting it again changes nothing.
		err = a.digest.Schedule(ctx, c, room, none{}, writegate.Schedule{Cron: "0 7 * * *", Zone: "Europe/Berlin"})
	}
	if err == nil {
		_, err = a.chat.Deliver(ctx, c, room, m)
	}
	return none{}, errors.Join(err, c.Emit(changed))
}

// decide takes the turn from the tenant's own row, so a caller cannot name another turn or signal.
func decide(ctx context.Context, c *writegate.Call, d decision) (none, error) {
	var turn string
	err := c.Tx().QueryRowContext(ctx, `UPDATE messages SET pending = false
		WHERE tenant = current_tenant() AND seq = $1 AND role = 'approval' AND pending RETURNING turn`, d.Seq).Scan(&turn)
	if err == nil {
		err = c.SignalTurn(ctx, turn, fmt.Sprint("approval ", d.Seq), d.Approve)
	}
	if errors.Is(err, sql.ErrNoRows) || errors.Is(err, writegate.ErrTurnState) {
		return none{}, writegate.CodeNotFound
	}
	return none{}, errors.Join(err, c.Emit(changed))
}

func (a *agent) stop(ctx context.Context, c *writegate.Call, _ none) (none, error) {
	id, ok, err := a.chat.Current(ctx, c, room)
	if ok {
		err = a.chat.CancelIn(ctx, c, id)
	}
	if errors.Is(err, writegate.ErrTurnState) {
		err = nil // It has just ended.
	}
	return none{}, err
}

// answer runs again from the top after each wait or crash, and skips the steps that have finished.
// It takes one question. The next, if it has come meanwhile, starts a new turn when this one ends.
func (a *agent) answer(ctx context.Context, t *writegate.Turn, question Message) (string, error) {
	if _, err := write(ctx, t, "charge", Message{Role: "note", Text: "Charged 1 credit.", Pending: true}, -1); err != nil {
		return "", err
	}
	chat, err := writegate.TxStep(ctx, t, "history", load)
	if err != nil {
		return "", err
	}
	transcript := append(slices.DeleteFunc(chat.Messages, func(m Message) bool {
		return m.Role != "assistant" && (m.Role != "user" || m.Seq >= question.Seq)
	}), question)
	for round := range 8 {
		next, err := writegate.Step(ctx, t, fmt.Sprint("think ", round), func(ctx context.Context) (move, error) {
			return a.model(ctx, transcript, func(token string) error {
				return t.Publish(ctx, writegate.Event{Name: "token", Channel: room, Data: token})
			})
		})
		if err != nil {
			return "", err
		}
		if len(next.Calls) == 0 {
			_, err = write(ctx, t, "end", Message{Role: "assistant", Text: next.Text}, 0)
			return next.Text, err
		}
		results, err := writegate.Each(ctx, t, fmt.Sprint("tools ", round), next.Calls, 8, a.call)
		if err != nil {
			return "", err
		}
		transcript = append(transcript, results...)
	}
	return "", writegate.Permanent(errors.New("the model called too many tools"))
}

// call runs one tool, in a branch of its own.
func (a *agent) call(ctx context.Context, t *writegate.Turn, c toolCall) (_ Message, err error) {
	result := "there is no such tool"
	switch c.Tool {
	case "orders": // A tool that only reads is a step.
		result, err = writegate.Step(ctx, t, "read", func(context.Context) (string, error) { return "order 7 has shipped", nil })
	case "research": // A sub-agent is a child, and stops with its parent.
		var child string
		if child, err = a.research.Spawn(ctx, t, "spawn", Message{Role: "task", Text: c.Input}, writegate.StartOptions{}); err == nil {
			result, err = a.research.Join(ctx, t, "join", child)
		}
	case "mail": // A tool that acts is an effect.
		result, err = a.mailIfApproved(ctx, t, c.Input)
	}
	if err != nil {
		return Message{}, err
	}
	return write(ctx, t, "result", Message{Role: "tool", Text: c.Tool + ": " + result}, 0)
}

func (a *agent) mailIfApproved(ctx context.Context, t *writegate.Turn, text string) (string, error) {
	asked, err := write(ctx, t, "ask", Message{Role: "approval", Text: "Mail this to you? " + text, Pending: true}, 0)
	if err != nil {
		return "", err
	}
	if yes, _, err := writegate.Await[bool](ctx, t, fmt.Sprint("approval ", asked.Seq), 24*time.Hour); err != nil || !yes {
		return "not approved", err
	}
	_, err = a.sendMail(ctx, t, "From your agent", text)
	return "sent", err
}

// sendMail writes only to the tenant's own address, whatever a user or the model says.
func (a *agent) sendMail(ctx context.Context, t *writegate.Turn, subject, text string) (mail.Receipt, error) {
	return writegate.Perform(ctx, t, "mail", a.mail(mail.Message{To: []string{t.Tenant() + "@example.com"}, Subject: subject, Text: text}))
}

func (a *agent) investigate(ctx context.Context, t *writegate.Turn, task Message) (string, error) {
	return writegate.Step(ctx, t, "think", func(ctx context.Context) (string, error) {
		report, err := a.model(ctx, []Message{task}, func(string) error { return nil })
		return report.Text, err
	})
}

func (a *agent) sendDigest(ctx context.Context, t *writegate.Turn, _ none) (mail.Receipt, error) {
	chat, err := writegate.TxStep(ctx, t, "read", load)
	if err != nil {
		return mail.Receipt{}, err
	}
	return a.sendMail(ctx, t, "Your daily digest", fmt.Sprintf("Credits left: %d", chat.Credits))
}

// refund runs after a stop or a failure. A stop can also come before the charge, or just after the answer.
func refund(ctx context.Context, t *writegate.Turn, _ Message, cause error) error {
	_, charged, err := writegate.Recorded[Message](t, "charge")
	_, answered, err2 := writegate.Recorded[Message](t, "end")
	switch err = errors.Join(err, err2); {
	case err == nil && charged && !answered:
		_, err = write(ctx, t, "end", Message{Role: "note", Text: "Stopped. Refunded 1 credit."}, 1)
	case err == nil && errors.Is(cause, errNoCredits):
		_, err = write(ctx, t, "end", Message{Role: "note", Text: "You have no credits left."}, 0)
	}
	return err
}

// write posts a message once, and tells the pages. The step named "end" leaves nothing of its turn pending.
func write(ctx context.Context, t *writegate.Turn, step string, m Message, credits int) (Message, error) {
	m.Turn = t.ID()
	return writegate.TxStep(ctx, t, step, func(ctx context.Context, db writegate.DB) (Message, error) {
		m, err := post(ctx, db, m, credits)
		if err == nil && step == "end" {
			_, err = db.Tx().ExecContext(ctx, `UPDATE messages SET pending = false WHERE tenant = current_tenant() AND turn = $1`, m.Turn)
		}
		return m, errors.Join(err, t.Emit(changed))
	})
}

// model follows a script, and streams its text to say. Put your model's client in its place.
func (a *agent) model(ctx context.Context, transcript []Message, say func(token string) error) (move, error) {
	next := move{Text: "Order 7 left the warehouse this morning. Parcels on its route take two days, so expect it the day after tomorrow."}
	switch last := transcript[len(transcript)-1]; last.Role {
	case "task":
		next.Text = "delivery takes two days"
	case "user":
		next = move{"Let me look.", []toolCall{{"orders", last.Text}, {"research", last.Text}}}
		if strings.Contains(strings.ToLower(last.Text), "mail") {
			next.Calls = append(next.Calls, toolCall{"mail", "You asked: " + last.Text})
		}
	}
	for token := range strings.SplitAfterSeq(next.Text, " ") {
		if err := say(token); err != nil {
			return move{}, err
		}
		select {
		case <-ctx.Done(): // Someone has pressed Stop, or the node shuts down.
			return move{}, ctx.Err()
		case <-time.After(a.pause):
		}
	}
	return next, nil
}

const schema = `CREATE TABLE IF NOT EXISTS accounts (tenant text PRIMARY KEY, credits bigint, seq bigint);
CREATE TABLE IF NOT EXISTS messages (tenant text, seq bigint, role text, text text, turn text, pending boolean, PRIMARY KEY (tenant, seq));
INSERT INTO accounts VALUES ('acme', 20, 0), ('globex', 20, 0) ON CONFLICT DO NOTHING;
INSERT INTO messages SELECT tenant, 0, 'assistant', 'How can I help?', '', false FROM accounts WHERE seq = 0 ON CONFLICT DO NOTHING;`

// A Message is a line of the chat. A charge is pending until its turn ends, and an approval until it is decided.
type Message struct {
	Seq              int64
	Role, Text, Turn string
	Pending          bool
}

// Chat is a tenant's balance and its latest messages, oldest first.
type Chat struct {
	Credits  int
	Messages []Message
}

// post numbers and stores a message, and adds to the balance.
func post(ctx context.Context, db writegate.DB, m Message, credits int) (Message, error) {
	err := db.Tx().QueryRowContext(ctx, `UPDATE accounts SET seq = seq + 1, credits = credits + $1
		WHERE tenant = current_tenant() AND credits + $1 >= 0 RETURNING seq`, credits).Scan(&m.Seq)
	if errors.Is(err, sql.ErrNoRows) {
		return m, writegate.Permanent(errNoCredits)
	} else if err != nil {
		return m, err
	}
	_, err = db.Tx().ExecContext(ctx, `INSERT INTO messages VALUES (current_tenant(), $1, $2, $3, $4, $5)`,
		m.Seq, m.Role, m.Text, m.Turn, m.Pending)
	return m, err
}

func load(ctx context.Context, db writegate.DB) (c Chat, _ error) {
	rows, err := db.Tx().QueryContext(ctx, `SELECT credits, m.seq, role, text, turn, pending FROM accounts a JOIN messages m USING (tenant)
		WHERE tenant = current_tenant() AND (m.seq > a.seq - 100 OR pending) ORDER BY m.seq`)
	if err != nil {
		return c, err
	}
	defer rows.Close()
	for err == nil && rows.Next() {
		var m Message
		err = rows.Scan(&c.Credits, &m.Seq, &m.Role, &m.Text, &m.Turn, &m.Pending)
		c.Messages = append(c.Messages, m)
	}
	return c, errors.Join(err, rows.Err())
}
