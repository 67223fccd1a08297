package operator

import (
	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/decode"
	"github.com/writegate/writegate/internal/names"
)

// refuse returns nil for no fault. Parts.Coded adds the status and the message.
func refuse(field, fault string) error {
	if fault == "" {
		return nil
	}
	return &writegate.Error{Code: writegate.CodeInputInvalid, Fields: []writegate.FieldError{{Field: field, Code: writegate.Code(fault)}}}
}

func badCursor() error { return refuse("cursor", string(decode.Malformed)) }

func checkOptional(field, name string, limit int) error {
	if name == "" {
		return nil
	}
	return refuse(field, names.Fault(name, limit))
}

func checkOptionalTenant(tenant string) error {
	if tenant == "" {
		return nil
	}
	return refuse("tenant", names.TenantFault(tenant))
}

func checkActor(field string, a writegate.Actor) error {
	if err := refuse(field, names.Fault(a.ID, names.Max)); err != nil || names.IsKind(a.Kind) {
		return err
	}
	return writegate.Invalid(field, "needs a kind without a colon, as in user:42")
}
