// Package writegate guards the writes of a multi-tenant service.
//
// Describe a write once, in a [Spec], and [Define] turns it into an [Action]
// that keeps these promises:
//
//   - Guarded: it does not run before its caller, origin, input and permission
//     were checked.
//   - Once: one idempotency key commits at most one write. The write, its stored
//     result, its audit row and its events commit together or not at all.
//   - Isolated: on PostgreSQL, a query without a tenant filter sees and changes
//     only the current tenant's rows.
//
// Packages sqlite and postgres provide the stores, and package httpgate mounts
// an action on net/http.
package writegate
