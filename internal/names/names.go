// Package names holds the rules for the names that callers choose: tenants, actors,
// keys, channels and request ids.
package names

import (
	"strings"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/decode"
	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/text"
)

// The longest names, in bytes.
const (
	Max           = 255 // A tenant, an actor's kind or id, a key.
	MaxResourceID = 1024
	MaxChannel    = Max + 1 + MaxResourceID
	MaxReason     = 1000
)

// What can be wrong with a name. Each selects a message.
const (
	Required = "field_required"
	TooLong  = "field_too_long"
	Reserved = "field_reserved"
	BadText  = string(decode.BadText)
)

// Fault returns what is wrong with a name, or "".
func Fault(name string, limit int) string {
	switch {
	case name == "":
		return Required
	case len(name) > limit:
		return TooLong
	case !text.Line(name):
		return BadText
	}
	return ""
}

// TenantFault is Fault for a tenant.
func TenantFault(tenant string) string {
	if tenant == driver.NoTenant {
		return Reserved
	}
	return Fault(tenant, Max)
}

// IsKind reports whether kind can be an actor's.
func IsKind(kind string) bool { return !strings.Contains(kind, ":") && Fault(kind, Max) == "" }

// Shelf is the tenant under which the gate keeps a tenant's records.
func Shelf(tenant string) string {
	if tenant == "" {
		return driver.NoTenant
	}
	return tenant
}

// OffShelf undoes Shelf.
func OffShelf(shelf string) string {
	if shelf == driver.NoTenant {
		return ""
	}
	return shelf
}

// RequestID returns the given id if it is well formed, and otherwise a fresh one.
func RequestID(given string) string {
	foreign := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("_.:/+=-", c)
	}
	if given == "" || len(given) > 128 || strings.ContainsFunc(given, foreign) {
		return uuid.NewString()
	}
	// Some frameworks reuse a header's memory, and the work can outlive the request.
	return strings.Clone(given)
}
