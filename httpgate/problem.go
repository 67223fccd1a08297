package httpgate

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/writegate/writegate"
)

// problem follows RFC 9457. Without a type, its title is the status phrase.
type problem struct {
	Title     string                 `json:"title"`
	Status    int                    `json:"status"`
	Code      writegate.Code         `json:"code"`
	Detail    string                 `json:"detail"`
	RequestID string                 `json:"request_id"`
	Retryable bool                   `json:"retryable"`
	Details   json.RawMessage        `json:"details,omitempty"`
	Fields    []writegate.FieldError `json:"fields,omitempty"`
}

// Problem writes an error from an action as application/problem+json. Any other
// error is answered as internal_error, without its text.
func Problem(w http.ResponseWriter, err error) {
	e, ok := errors.AsType[*writegate.Error](err)
	if !ok || e.Status < 400 || e.Status > 599 {
		e = &writegate.Error{Code: writegate.CodeInternalError, Status: http.StatusInternalServerError}
	}
	p := problem{
		Title: http.StatusText(e.Status), Status: e.Status, Code: e.Code, Detail: cmp.Or(e.Message, http.StatusText(e.Status)),
		RequestID: w.Header().Get(requestIDHeader), Retryable: e.Retryable, Fields: e.Fields,
	}
	if len(e.Details) > 0 {
		p.Details, _ = json.Marshal(e.Details) // Details that cannot be encoded must not cost the answer.
	}
	body, _ := json.Marshal(p) // What remains is strings, numbers and valid JSON.
	setErrorHeaders(w.Header(), e)
	write(w, e.Status, "application/problem+json", body)
}
