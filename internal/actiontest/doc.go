// Package actiontest tests actions through the public API, on real stores.
package actiontest
