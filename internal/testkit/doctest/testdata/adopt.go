package manual

type (
	user        struct{ org, name string }
	invoice     struct{ ID, Cents int64 }
	amount      struct{ Cents int64 }
	newAmount   struct{ ID, Cents int64 }
	credentials struct{ Org, Name, Password string }
)

func (*invoice) scan(*sql.Row) error { return nil }
func (amount) check() error          { return nil }

type service struct {
	orgOfOrigin func(context.Context, string) (string, error)
}

type gated struct {
	gate    *writegate.Gate
	routes  map[string]http.Handler
	receipt *writegate.TurnType[invoice, bool]
	userOf  func(*http.Request) (user, error)
	edit    func(*http.Request, user, func(*sql.Tx, *invoice) error) (invoice, error)
}

func decodeAsBefore[In any](*http.Request, []byte, *In) error { return nil }
func answerAsBefore[Out any](int) httpgate.Responder[Out]     { return nil }

var (
	g              *gated
	baseURL        string
	errNotLoggedIn error
	markClosed     func(context.Context, *sql.Tx, *invoice) error
	lockOpen       func(context.Context, writegate.DB, int64) (invoice, error)
	resourceOf     func(int64) writegate.Resource
	setLoginCookie func(http.ResponseWriter, string)
	logIn          func(context.Context, *writegate.Call, credentials) (string, error)

	errWrongPassword interface{ coded() error }
)
