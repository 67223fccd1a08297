package manual

type Payment struct{}

var (
	Mount         func(*http.ServeMux, *writegate.Gate, func(context.Context, *writegate.Call) error) error
	Authenticator func(*writegate.Gate) httpgate.Authenticator
	savePayment   func(context.Context, *writegate.Call, Payment) (struct{}, error)
	secretsOf     func(context.Context, string) ([]string, error)
	isAdmin       func(context.Context, *writegate.Call) error
	addNote       *writegate.Action[struct{}, struct{}]
)
