package manual

import "github.com/writegate/writegate/examples/apikeys"

type Payment struct{}

var (
	savePayment func(context.Context, *writegate.Call, Payment) (struct{}, error)
	secretsOf   func(context.Context, string) ([]string, error)
	isAdmin     func(context.Context, *writegate.Call) error
	addNote     *writegate.Action[struct{}, struct{}]
)
