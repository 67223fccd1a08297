// Package doctest runs what the README shows, and checks the manual's links.
package doctest
