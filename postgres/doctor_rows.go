package postgres

import (
	"context"
	"fmt"
	"time"
)

// rowProbe is a row of rows.sql.
type rowProbe struct {
	Table, Column string
	Comment       *string
	// Query says what is wrong with the tenant of some rows, or gives ''.
	Query string
}

// examineRows needs the owner, because it looks for rows that no tenant sees.
func (e *doctorRun) examineRows(ctx context.Context) error {
	var probes []rowProbe
	err := e.inspect(ctx, e.owner, func() (err error) {
		if err = e.readStringsPlainly(ctx); err == nil {
			probes, err = askFile[rowProbe](ctx, e, "rows")
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, p := range probes {
		s := suspect{Object: p.Table, Target: new("TABLE " + p.Table), Comment: p.Comment}
		wrong, err := probe[string](ctx, e, p.Query, 3*time.Second)
		switch {
		case gaveUp(ctx, err):
			s.Risk, s.Remedy = "it was too slow or too busy to read, so it may have rows that no tenant reaches", advice("Run doctor again.")
		case err != nil && sqlState(err) == "":
			return err
		case err != nil:
			// A forced policy of the application's own may raise an error where no tenant is set.
			s.Risk, s.Remedy = fmt.Sprintf("the owner cannot read it, so it may have rows that no tenant reaches: %v", err), advice("Give the owner a policy on it.")
		case wrong != "":
			s.Risk = fmt.Sprintf("a tenant is an exact string, and actions do not see the rows whose %s %s", p.Column, wrong)
			s.Choices = [][]*string{
				choice("Give those rows their tenant, spelled as your authenticator spells it. That tenant can then read and change them.", ""),
				choice("Move rows that are meant for all tenants to a shared table. The queries that read them change.", ""),
			}
		default:
			continue
		}
		e.report("rows", s)
	}
	return nil
}
