// Package natsgate sends a gate's events to JetStream, and carries the hints
// between its nodes over NATS.
//
//	bus, err := natsgate.New(conn, natsgate.Config{Prefix: "shop"})
//	_, err = js.CreateStream(ctx, bus.StreamConfig("SHOP"))
//	config.Events.Sinks = map[string]writegate.Sink{"nats": bus}
//	config.Events.Broker = bus
package natsgate

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/writegate/writegate"
)

const maxPrefix = 255

var validPrefix = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)

// Config holds the settings of a Bus.
type Config struct {
	// Prefix begins every subject: words of ASCII letters, digits, _ and -, joined
	// by dots. Deployments that share an account need different ones. Default "writegate".
	Prefix string
}

// Bus is a sink and a broker. It is safe for concurrent use.
type Bus struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	prefix string
}

var (
	_ writegate.Sink   = (*Bus)(nil)
	_ writegate.Broker = (*Bus)(nil)
)

// New sends nothing to NATS. The connection stays the caller's, to be closed after
// Gate.Shutdown. Open it with nats.MaxReconnects(-1): by default it closes for good
// after an outage of about two minutes.
func New(conn *nats.Conn, c Config) (*Bus, error) {
	if conn == nil {
		return nil, errors.New("natsgate: New needs a connection from nats.Connect")
	}
	prefix := cmp.Or(c.Prefix, "writegate")
	if len(prefix) > maxPrefix || !validPrefix.MatchString(prefix) {
		return nil, errors.New(`natsgate: Config.Prefix must be at most 255 ASCII letters, digits, _ and -, with dots between words, as in "shop.eu"`)
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, fmt.Errorf("natsgate: %w", err)
	}
	return &Bus{conn, js, prefix}, nil
}

// connected keeps messages out of the client's reconnect buffer, from which they
// would be sent after the outage, perhaps when the stream has forgotten their ids.
func (b *Bus) connected() error {
	switch status := b.conn.Status(); status {
	case nats.CONNECTED:
		return nil
	case nats.CLOSED:
		return fmt.Errorf("%w; with nats.MaxReconnects(-1) it outlasts any outage", nats.ErrConnectionClosed)
	default:
		return fmt.Errorf("NATS is out of reach: the connection is %s", status)
	}
}
