package demo

import (
	_ "embed"
	"strings"
)

//go:embed tour.txt
var tour string

// Tour returns shell lines that show each guard at work on the demo at url.
func Tour(url string) string {
	return strings.NewReplacer(
		"@LOGIN", `-H 'Content-Type: application/json' "$URL/dev/login"`,
		"@WRITE", `-b "$JAR" -c "$JAR" -H "Origin: $URL" -H "X-CSRF-Token: $CSRF" -H 'Content-Type: application/json'`,
		"@SETTINGS", `-X PATCH "$URL/api/guilds/$GUILD/settings"`,
		"@URL", url,
	).Replace(tour)
}
