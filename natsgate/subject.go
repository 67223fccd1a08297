package natsgate

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
)

// maxToken keeps a subject far below the server's limit for a protocol line, 4,096
// bytes by default, beyond which it closes the connection.
const maxToken = 255

// Subject returns the subject of a channel's events: PREFIX.events.TENANT.CHANNEL.
// No other tenant or channel has the same one, and it holds no wildcard.
func (b *Bus) Subject(tenant, channel string) string {
	return b.events() + token(tenant) + "." + token(channel)
}

// TenantSubjects returns the filter for all of a tenant's events, and no others.
func (b *Bus) TenantSubjects(tenant string) string { return b.events() + token(tenant) + ".*" }

func (b *Bus) events() string { return b.prefix + ".events." }

func (b *Bus) hints() string { return b.prefix + ".hints" }

// token turns any text into one literal token. Escaped text has no "~", which so
// marks the two other forms.
func token(text string) string {
	escaped := escape(text)
	switch {
	case escaped == "":
		return "~"
	case len(escaped) > maxToken:
		return fmt.Sprintf("~%x", sha256.Sum256([]byte(text)))
	}
	return escaped
}

var respell = strings.NewReplacer(".", "%2E", "~", "%7E", "+", "%20", "%3A", ":")

// escape percent-encodes all but ASCII letters, digits, "_", "-" and ":".
func escape(text string) string { return respell.Replace(url.QueryEscape(text)) }
