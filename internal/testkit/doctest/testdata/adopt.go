package manual

import (
	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

type Invoice struct{}

type User struct {
	ID    string
	OrgID int64
}

var (
	userFrom    func(context.Context) (User, bool)
	sendReceipt *writegate.TurnType[int64, struct{}]
	tx          *sql.Tx
	org         string
	fn          func(context.Context, writegate.DB) error
)
