package httpgate

import "github.com/writegate/writegate/internal/pathvalues"

// Escaping says whether a router leaves its path values percent-encoded. A value
// does not show it: "a%20b" may be what "a%2520b" was decoded to.
type Escaping int

const (
	// Unescaped values are decoded already, as Gin's are.
	Unescaped = Escaping(pathvalues.Unescaped)
	// EscapedIfRawPath values are encoded when the URL has a RawPath, as chi's and Echo's are.
	EscapedIfRawPath = Escaping(pathvalues.EscapedIfRawPath)
	// Escaped values are always encoded, as Fiber's are.
	Escaped = Escaping(pathvalues.Escaped)
)

// WithPathValues is for routers other than http.ServeMux. It takes the values that
// the input's path tags name from lookup, or from Request.PathValue if lookup is
// nil, and decodes them once. An authenticator, decoder or responder finds them
// in Request.PathValue.
//
//	router.POST("/notes/:id", func(c *gin.Context) {
//		h.WithPathValues(c.Param, httpgate.Unescaped).ServeHTTP(c.Writer, c.Request)
//	})
func (h Handler[In, Out]) WithPathValues(lookup func(name string) string, e Escaping) Handler[In, Out] {
	h.path = h.path.From(lookup, pathvalues.Escaping(e))
	return h
}
