package manual

import (
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

type Order struct{}

type Payments struct {
	Charge func(ctx context.Context, order Order, key string) (id string, err error)
}

var (
	url, secret, token, to, subject, text, channelID string
	clientID, directoryID, tenant, key               string
	t                                                *writegate.Turn
	payload                                          Order
	body                                             []byte
	r                                                *http.Request
	ErrDeclined                                      error
)
