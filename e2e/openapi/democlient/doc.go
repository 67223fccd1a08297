// Package democlient is what oapi-codegen makes of the demo's /openapi.json.
//
// To renew it, save that document here as openapi.json, and run go generate.
package democlient

//go:generate go run github.com/oapi-codegen/oapi-codegen/v2/cmd/oapi-codegen@v2.9.0 -generate types,client -package democlient -o client.gen.go openapi.json
