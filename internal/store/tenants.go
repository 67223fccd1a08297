package store

import (
	"context"
	"errors"
)

// The answers that are particular to moving a tenant.
var (
	ErrFrozen    = errors.New("the tenant is frozen")
	ErrCollision = errors.New("an id collides")
)

// Tenants is the part of the contract that freezes, reads, loads and erases a whole
// tenant. All but TenantStates need the owner. Package tenancy puts the steps in order.
type Tenants interface {
	// TenantStates returns the tenants that are not active, by name, beginning at from.
	TenantStates(ctx context.Context, from string, limit int) ([]TenantStatus, error)
	// SetTenantState returns the state that it found, and changes it if that is among From.
	SetTenantState(ctx context.Context, c StateChange) (was TenantState, err error)
	// OpenTransactions names those that may not have seen the last change of state. Given
	// its earlier answer, it returns those of them that are still open.
	OpenTransactions(ctx context.Context, among []string) ([]string, error)
	// WorkUnderWay takes their turns from workers whose claims have run out. It then counts
	// one kind of the tenant's work that is still going on, if there is any.
	WorkUnderWay(ctx context.Context, tenant string) (kind string, count int, err error)

	// ReadTenant runs fn on one snapshot.
	ReadTenant(ctx context.Context, tenant string, fn func(TenantRows) error) error
	// LoadTenant runs fn in one transaction, which it rolls back unless fn has committed.
	LoadTenant(ctx context.Context, tenant string, fn func(TenantLoad) error) error
	// EraseRows deletes some of the tenant's rows in a group, and counts them by table. Like
	// FinishErasing, it fails unless the tenant is Erasing.
	EraseRows(ctx context.Context, tenant string, g TableGroup) ([]int64, error)
	// FinishErasing lifts the tenant's block, makes every cached value stale, and sets the state.
	FinishErasing(ctx context.Context, tenant string, then TenantState) error
}

// TenantState says what a tenant may still do.
type TenantState string

// The states of a tenant.
const (
	Active TenantState = ""
	// Freezing admits no call, and hands out no turn, tick or delivery. ClaimsHeld denies
	// its claims, but what is under way can still commit.
	Freezing TenantState = "freezing"
	// Frozen also fails every change to the tenant's records with ErrFrozen, and AppendAudit drops its row.
	Frozen TenantState = "frozen"
	// Erasing is Frozen, and some rows may be gone.
	Erasing TenantState = "erasing"
)

// Freeze is the kind of the rule that stands for a tenant which is not Active. Admit and
// EnterTenant return it as a block, and ListBlocks leaves it out.
const Freeze RuleKind = "frozen"

// TenantStatus is a tenant with its state.
type TenantStatus struct {
	Tenant string
	State  TenantState
}

// StateChange changes a tenant's state. Its audit row, if any, commits with it, under NoTenant.
type StateChange struct {
	Tenant string
	From   []TenantState
	To     TenantState
	Audit  *Audit
}

// TenantRows reads one tenant. A value in a row is nil, a string, an int64, a float64 or a []byte.
type TenantRows interface {
	Catalog(ctx context.Context) (Catalog, error)
	Facts(ctx context.Context) (TenantFacts, error)
	// Any reports whether a row meets a condition, which is made of those in the Catalog.
	Any(ctx context.Context, from, where string) (bool, error)
	// Each streams the rows that move. fn must not keep a row.
	Each(ctx context.Context, t Table, fn func(row []any) error) error
}

// TenantLoad adds one tenant's rows. A key that is taken fails with ErrCollision.
type TenantLoad interface {
	TenantRows
	// Load takes a table's rows until next returns nil. It may hold them back until Place.
	Load(ctx context.Context, t Table, next func() ([]any, error)) error
	// Place raises the sequences and puts the rows in their tables, where Each then finds them.
	Place(ctx context.Context, parentsFirst []TableGroup) error
	// Commit raises the floors, sets the block, and makes every cached value stale.
	Commit(ctx context.Context, f TenantFacts, row Audit) error
}

// TenantFacts are what a store knows of a tenant beside its rows.
type TenantFacts struct {
	State TenantState
	Block *Rule
	// TokenFloor is at or above each fencing token that the tenant has had, and ChannelFloor
	// at or above the last position of each channel that was forgotten.
	TokenFloor, ChannelFloor int64
}

// Catalog describes the tables that hold tenants' rows.
type Catalog struct {
	// Store is "postgres" or "sqlite".
	Store  string
	Tables []Table
	// References are the foreign keys that lead to those tables, from any other.
	References []Reference
	// Gaps describe rows that may be a tenant's, and that no Table selects.
	Gaps []string
}

// Table is one that holds tenants' rows. All texts but Name and Columns are SQL.
type Table struct {
	// Name stands for it in a file. Gate says that it is one of the gate's own.
	Name string
	Gate bool
	// From names it in a query, and Into in an INSERT.
	From, Into string
	// Columns are those that move. The gate's serial numbers are drawn anew, by Order.
	Columns []string
	Order   string
	// Where selects the tenant's rows. It is empty if they belong to it through a Reference.
	Where string
	// Moves, if set, narrows Where to the rows that move. Stays says that none does.
	Moves string
	Stays bool
	// Key identifies a row, where the store needs that.
	Key string
}

// Moving selects the rows that move.
func (t Table) Moving() string {
	if t.Moves == "" {
		return t.Where
	}
	return "(" + t.Where + ") AND " + t.Moves
}

// Reference is a foreign key. Child and Parent are as Table.From, and the columns are lists in SQL.
type Reference struct {
	ChildName, Child, Parent string
	Columns, ParentColumns   string
	// Owns says that a row belongs to the tenant of its parent, and Clears that it outlives its parent.
	Owns, Clears bool
	// Required says that each row has this parent, since none of the columns can be NULL.
	Required bool
}

// TableGroup is one table, or several that refer to each other.
type TableGroup struct {
	Tables []Table
	// Cyclic says that its rows may refer to each other, and so must come and go together.
	Cyclic bool
}
