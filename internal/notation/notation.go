// Package notation reads what operators type, in the same way for the page, the
// API and the command. Its errors name their field.
package notation

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/operator"
)

// Actor reads "kind:id", or a user's id alone.
func Actor(text string) writegate.Actor {
	text = strings.TrimSpace(text)
	if text == "" {
		return writegate.Actor{}
	}
	if kind, id, ok := strings.Cut(text, ":"); ok {
		return writegate.Actor{Kind: kind, ID: id}
	}
	return writegate.User(text)
}

// Block reads a block's subject. Its kind is "user", "actor", "tenant" or "network". The
// audit log's spellings work too: user:ada, actor:user:ada and network:10.0.0.0/8.
func Block(kind, subject string) (b operator.Block, err error) {
	if subject = strings.TrimSpace(subject); subject == "" {
		return b, writegate.Invalid("subject", "is required")
	}
	if rest, ok := strings.CutPrefix(subject, "actor:"); ok && strings.Contains(rest, ":") && (kind == "user" || kind == "actor") {
		kind, subject = "actor", rest
	}
	switch kind {
	case "user":
		if b.Actor = writegate.User(strings.TrimSpace(strings.TrimPrefix(subject, "user:"))); b.Actor.ID == "" {
			return b, writegate.Invalid("subject", "needs the user's id")
		}
	case "actor":
		if b.Actor.Kind, b.Actor.ID, _ = strings.Cut(subject, ":"); b.Actor.ID == "" {
			return b, writegate.Invalid("subject", "must be kind:id, such as api_key:42")
		}
	case "tenant":
		b.Tenant = subject
	case "network":
		subject = strings.TrimPrefix(subject, "network:")
		if addr, err := netip.ParseAddr(subject); err == nil {
			b.Network = netip.PrefixFrom(addr, addr.BitLen())
		} else if b.Network, err = netip.ParsePrefix(subject); err != nil {
			return b, writegate.Invalid("subject", "is not an address or a range such as 10.0.0.0/8")
		}
	default:
		return b, writegate.Invalid("kind", "must be user, actor, tenant or network")
	}
	return b, nil
}

// Known reports whether the audit log has seen a block's actor or tenant. If it has only
// seen what else the text could mean, such as the actor api_key:7 for a user of that id,
// the block would miss its target, and is refused.
func Known(ctx context.Context, desk *operator.Desk, b operator.Block) (bool, error) {
	seen := func(q operator.AuditSearch) bool {
		q.Limit = 1
		page, _ := desk.SearchAudit(ctx, q) // Blocking reports a bad name or an outage.
		return len(page.Rows) > 0
	}
	if b.Network.IsValid() || seen(operator.AuditSearch{Actor: b.Actor, Tenant: b.Tenant}) {
		return true, nil
	}
	if other := Actor(b.Actor.ID); b.Actor.Kind == "user" && other.Kind != "user" && seen(operator.AuditSearch{Actor: other}) {
		return false, writegate.Invalid("subject", "is an actor and no user; choose the kind actor")
	}
	if other, ok := strings.CutPrefix(b.Tenant, "tenant:"); ok && other != "" && seen(operator.AuditSearch{Tenant: other}) {
		return false, writegate.Invalid("subject", "is no tenant's name; leave out “tenant:”")
	}
	return false, nil
}

// ListedBlock is a block in the terms that Block reads.
type ListedBlock struct {
	Kind    string    `json:"kind"`
	Subject string    `json:"subject"`
	Reason  string    `json:"reason"`
	Until   time.Time `json:"until,omitzero"`
}

// Blocks is the reverse of Block.
func Blocks(blocks []operator.Block) []ListedBlock {
	list := []ListedBlock{}
	for _, b := range blocks {
		l := ListedBlock{"tenant", b.Tenant, b.Reason, b.Until}
		switch {
		case b.Actor.ID != "":
			// The shortest spelling that Block reads back as this actor.
			for _, s := range [][2]string{{"user", b.Actor.ID}, {"actor", b.Actor.String()}, {"actor", "actor:" + b.Actor.String()}} {
				l.Kind, l.Subject = s[0], s[1]
				if read, _ := Block(l.Kind, l.Subject); read.Actor == b.Actor {
					break
				}
			}
		case b.Network.IsValid():
			l.Kind, l.Subject = "network", b.Network.String()
		}
		list = append(list, l)
	}
	return list
}

// Turns selects turns across tenants, unless one is named. "(none)" names the turns
// that belong to none.
func Turns(tenant, name, state string) operator.TurnFilter {
	f := operator.TurnFilter{Tenant: strings.TrimSpace(tenant), Name: strings.TrimSpace(name)}
	if f.AllTenants = f.Tenant == ""; f.Tenant == store.NoTenant {
		f.Tenant = ""
	}
	if state = word(state); state != "" {
		f.States = []writegate.TurnState{writegate.TurnState(state)}
	}
	return f
}

func word(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// Audit is an audit search as it was typed.
type Audit struct{ Tenant, Actor, Action, Resource, Outcome, Code, RequestID, Since, Until string }

// Search reads it. Until includes a day that is given without a time, and the very minute
// or second that Since names.
func (a Audit) Search(now time.Time) (operator.AuditSearch, error) {
	q := operator.AuditSearch{
		Tenant: strings.TrimSpace(a.Tenant), Actor: Actor(a.Actor), Action: strings.TrimSpace(a.Action),
		Outcome: word(a.Outcome), Code: writegate.Code(strings.TrimSpace(a.Code)), RequestID: strings.TrimSpace(a.RequestID),
	}
	q.Resource.Type, q.Resource.ID, _ = strings.Cut(strings.TrimSpace(a.Resource), ":")
	var since, until error
	var unit time.Duration
	q.Since, _, since = moment("since", a.Since, now)
	q.Until, unit, until = moment("until", a.Until, now)
	if unit == day || q.Until.Equal(q.Since) {
		q.Until = q.Until.Add(unit)
	}
	return q, errors.Join(since, until)
}

// JSON shows <, > and & as themselves. A backslash that is itself escaped begins no escape.
func JSON(data []byte) string {
	return strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(string(data))
}
