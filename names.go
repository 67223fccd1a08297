package writegate

import (
	"errors"
	"regexp"
	"strings"

	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/text"
)

// The longest names, in bytes.
const (
	maxName       = 255 // A tenant, an actor's kind or id, an idempotency key.
	maxResourceID = 1024
)

// declaredName is the form of the names that the application gives its actions.
var declaredName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:/-]{0,127}$`)

const declaredNameRule = "must be 1 to 128 letters, digits and the signs _ . : / -"

// Actor is a caller. API key 42 is not user 42, so it has a kind as well as an
// id. An actor without an id is anonymous.
type Actor struct {
	// Kind is a word such as "user" or "api_key", without a colon.
	Kind string `json:"kind"`
	ID   string `json:"id"`
}

// User returns the actor of kind "user" with the given id.
func User(id string) Actor { return Actor{Kind: "user", ID: id} }

// String returns "kind:id", or "" for an anonymous actor.
func (a Actor) String() string { return driver.Actor(a).Subject() }

func (a Actor) check() error {
	if a.ID == "" {
		return nil
	}
	if strings.Contains(a.Kind, ":") || checkName("", a.Kind, maxName) != nil {
		return errors.New(`writegate: an actor needs a kind without a colon, such as "user"`)
	}
	return checkName("actor", a.ID, maxName)
}

// Resource names what an action writes.
type Resource struct {
	Type string `json:"type"`
	ID   string `json:"id"`
}

// String returns "type:id", which is the default channel of the action's events.
func (r Resource) String() string {
	if r == (Resource{}) {
		return ""
	}
	return r.Type + ":" + r.ID
}

func (r Resource) check() error {
	if r == (Resource{}) {
		return nil
	}
	if r.ID != "" { // A resource that is being created may have no id yet.
		if err := checkName("resource", r.ID, maxResourceID); err != nil {
			return err
		}
	}
	return checkName("resource", r.Type, maxName)
}

func checkTenant(tenant string) error {
	if tenant == driver.NoTenant {
		return invalidField("tenant", codeReserved)
	}
	return checkName("tenant", tenant, maxName)
}

func checkName(field, name string, limit int) error {
	var reason Code
	switch {
	case name == "":
		reason = codeRequired
	case len(name) > limit:
		reason = codeTooLong
	case !text.Line(name):
		reason = codeBadText
	default:
		return nil
	}
	return invalidField(field, reason)
}

// shelf is the tenant under which the gate keeps a tenant's records.
func shelf(tenant string) string {
	if tenant == "" {
		return driver.NoTenant
	}
	return tenant
}
