package manual

var (
	store writegate.Store
	pool  *sql.DB
)
