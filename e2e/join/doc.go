// Package join tests postgres.Join with the drivers that services use.
package join
