package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// process is a node as the harness sees it, through all its restarts.
type process struct {
	site   *site
	config nodeConfig
	log    *os.File
	// front stands between the clients and the node, and back between the node and
	// PostgreSQL.
	front, back *proxy
	// busy is held by a fault that signals the process.
	busy sync.Mutex
	life atomic.Pointer[life]
}

// life lasts from one start to its exit.
type life struct {
	cmd    *exec.Cmd
	exited chan struct{}
	killed atomic.Bool
}

// start returns when the node serves.
func (p *process) start() {
	h := p.site.h
	program, err := os.Executable()
	h.must(err)
	config, err := json.Marshal(p.config)
	h.must(err)
	l := &life{cmd: exec.Command(program), exited: make(chan struct{})}
	l.cmd.Env, l.cmd.Stderr = append(os.Environ(), nodeVariable+"="+string(config)), p.log
	_, err = l.cmd.StdinPipe()
	h.must(err)
	out, err := l.cmd.StdoutPipe()
	h.must(err)
	h.must(l.cmd.Start())
	p.life.Store(l)

	address, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		h.Fatalf("a node did not start; see %s", p.log.Name())
	}
	p.front.aim(strings.TrimSpace(address))
	go func() {
		defer close(l.exited)
		err := l.cmd.Wait()
		p.front.aim("")
		if err != nil && !l.killed.Load() {
			p.site.note(func(h *history) {
				h.Leaks = append(h.Leaks, fmt.Sprintf("a node ended with %v; see %s", err, p.log.Name()))
			})
		}
	}()
}

func (p *process) signal(s syscall.Signal) {
	_ = p.life.Load().cmd.Process.Signal(s) // If it has gone, start's goroutine has noted why.
}

// end returns when the node has exited. Its port may then become anyone's, so the
// proxy forgets it first.
func (p *process) end(s syscall.Signal) {
	l := p.life.Load()
	if l == nil {
		return
	}
	p.front.aim("")
	l.killed.Store(s == syscall.SIGKILL)
	p.signal(s)
	<-l.exited
}

func (p *process) kill() { p.end(syscall.SIGKILL) }

// stop has the node shut down and look for leaks.
func (p *process) stop() {
	p.end(syscall.SIGTERM)
	p.site.note(func(h *history) { h.Shutdowns++ })
}
