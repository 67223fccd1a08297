package main

import (
	"errors"
	"net/http"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
)

func (s *service) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /invoices", httpgate.Handle(s.create).WithAuthenticator(identify).WithStatus(http.StatusCreated))
	mux.Handle("POST /invoices/{number}/pay", httpgate.Handle(s.pay).WithAuthenticator(identify))
	return mux
}

// callers stands in for your table of API keys, or your check of a JWT.
var callers = map[string]writegate.Identity{
	"Bearer acme-key":   {Actor: writegate.Actor{Kind: "api_key", ID: "1"}, Tenant: "acme"},
	"Bearer globex-key": {Actor: writegate.Actor{Kind: "api_key", ID: "2"}, Tenant: "globex"},
}

func identify(r *http.Request) (writegate.Identity, error) {
	caller, ok := callers[r.Header.Get("Authorization")]
	if !ok {
		return caller, errors.New("unknown API key")
	}
	return caller, nil
}
