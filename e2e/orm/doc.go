// Package orm tests sqlc, GORM, bun and River inside the gate's transactions.
package orm

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.31.1 generate
