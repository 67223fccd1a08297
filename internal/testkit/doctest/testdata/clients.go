package manual

var (
	addNote *writegate.Action[struct{}, struct{}]
	api     *openapi.Document
	handler http.Handler
)
