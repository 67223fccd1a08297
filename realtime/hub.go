// Package realtime serves a gate's events to browsers, over SSE and WebSocket.
//
//	hub, err := realtime.NewHub(realtime.Config{})
//	mux.Handle("GET /guilds/{guildID}/events", realtime.Handle(hub, guildEvents))
//	server.RegisterOnShutdown(hub.Close)
//
// One route serves both: a WebSocket handshake gets a WebSocket, and any other
// GET gets SSE. Streams need Gate.Run, and end with it.
package realtime

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/stream"
)

// Config holds the limits of one node's streams. Every field is optional.
type Config struct {
	// MaxStreams bounds the open streams. Default 20,000.
	MaxStreams int
	// MaxStreamsPerCaller bounds those of one actor, or of one anonymous address. Default 100.
	MaxStreamsPerCaller int
	// MaxChannels bounds the channels of one stream. Default 32, and at most 100.
	MaxChannels int
	// MaxMessage is the largest message from a WebSocket client. Default 8 KiB.
	MaxMessage int64
	// MessagesPerSecond bounds a WebSocket client's messages and pings, after a
	// first burst of twice MaxChannels. Default 10.
	MessagesPerSecond int
	// WriteTimeout disconnects a client that takes this long to accept a batch of
	// events, about 256 KiB, or to answer a ping. Default 10 seconds.
	WriteTimeout time.Duration
	// Heartbeat is the time between SSE comments or WebSocket pings. Default 15 seconds.
	Heartbeat time.Duration
}

// Hub counts and bounds the streams of any number of routes.
type Hub struct {
	config Config
	closed chan struct{}
	close  func()

	mu      sync.Mutex
	streams int
	callers map[string]int
}

// NewHub checks the limits. It starts no goroutine.
func NewHub(c Config) (*Hub, error) {
	tiny := func(d time.Duration) bool { return d != 0 && d < time.Millisecond }
	switch {
	case min(c.MaxStreams, c.MaxStreamsPerCaller, c.MaxChannels, c.MessagesPerSecond) < 0 || c.MaxMessage < 0:
		return nil, errors.New("realtime: a limit in Config is negative")
	case c.MaxChannels > stream.MaxChannels:
		return nil, errors.New("realtime: Config.MaxChannels is over 100")
	case tiny(c.WriteTimeout) || tiny(c.Heartbeat):
		return nil, errors.New("realtime: Config.WriteTimeout and Heartbeat must be at least a millisecond; write them as, say, 10 * time.Second")
	}
	h := &Hub{closed: make(chan struct{}), callers: map[string]int{}, config: Config{
		MaxStreams: cmp.Or(c.MaxStreams, 20_000), MaxStreamsPerCaller: cmp.Or(c.MaxStreamsPerCaller, 100),
		MaxChannels: cmp.Or(c.MaxChannels, 32), MaxMessage: cmp.Or(c.MaxMessage, 8<<10), MessagesPerSecond: cmp.Or(c.MessagesPerSecond, 10),
		WriteTimeout: cmp.Or(c.WriteTimeout, 10*time.Second), Heartbeat: cmp.Or(c.Heartbeat, 15*time.Second),
	}}
	h.close = sync.OnceFunc(func() { close(h.closed) })
	return h, nil
}

// Close tells all streams to end, and their clients to reconnect. Gate.Shutdown
// does too, but http.Server.Shutdown waits for SSE handlers, so register this there.
func (h *Hub) Close() { h.close() }

// Streams counts the streams that are open or opening.
func (h *Hub) Streams() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.streams
}

// count adds n streams, and reports whether they fit.
func (h *Hub) count(n int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streams += n
	return h.streams <= h.config.MaxStreams
}

// countFor is count for one caller's streams.
func (h *Hub) countFor(caller string, n int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.callers[caller] += n; h.callers[caller] == 0 {
		delete(h.callers, caller)
	}
	return h.callers[caller] <= h.config.MaxStreamsPerCaller
}
