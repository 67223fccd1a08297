package manual

var (
	clientID, clientSecret string
	handler                httpgate.Handler[struct{}, struct{}]
	yourSession            func(*http.Request) (user, team string, err error)
)
