package main

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// proxy counts round trips on the wire, and adds a delay to each. A trip begins
// when the client sends after the server has.
type proxy struct {
	listener net.Listener
	delay    time.Duration
	trips    atomic.Int64
	close    func()
}

func startProxy(target string, delay time.Duration) (*proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var links sync.WaitGroup
	p := &proxy{listener: listener, delay: delay, close: func() {
		cancel()
		_ = listener.Close()
		links.Wait()
	}}
	links.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			links.Go(func() { p.link(ctx, client, target) })
		}
	})
	return p, nil
}

func (p *proxy) address() string { return p.listener.Addr().String() }

func (p *proxy) link(ctx context.Context, client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	var waiting atomic.Bool
	var replies sync.WaitGroup
	replies.Go(func() { forward(client, server, func() { waiting.Store(false) }) })
	forward(server, client, func() {
		if !waiting.Swap(true) {
			p.trips.Add(1)
			time.Sleep(p.delay)
		}
	})
	replies.Wait()
}

// forward copies until either side ends, which the other then learns by the close.
func forward(to io.WriteCloser, from io.Reader, beforeEach func()) {
	defer to.Close()
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		beforeEach()
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}
