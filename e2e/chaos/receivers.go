package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"

	"github.com/writegate/writegate"
)

// arrival is a request to a receiver, which has neither kept nor answered it yet.
type arrival struct {
	receiver string
	// node is the sender of an effect.
	node int
	keep func()
	w    http.ResponseWriter
}

// hangUp leaves the sender without an answer.
func (a arrival) hangUp() {
	if conn, _, err := http.NewResponseController(a.w).Hijack(); err == nil {
		_ = conn.Close()
	}
}

// startReceivers returns the URL of the sink and the two receivers of effects.
func (s *site) startReceivers() string {
	seen := map[string]bool{}
	mux := http.NewServeMux()
	receive(s, mux, "sink", func(h *history, m writegate.Message) { h.Events = append(h.Events, m) })
	receive(s, mux, plainStep, func(h *history, l letter) { h.Plain = append(h.Plain, l) })
	receive(s, mux, dedupingStep, func(h *history, l letter) {
		if seen[l.Key] {
			h.Deduped++
			return
		}
		seen[l.Key], h.Deduping = true, append(h.Deduping, l)
	})
	return httptest.NewServer(mux).URL
}

func receive[T any](s *site, mux *http.ServeMux, name string, keep func(*history, T)) {
	mux.HandleFunc("POST /"+name, func(w http.ResponseWriter, r *http.Request) {
		var value T
		if err := json.NewDecoder(r.Body).Decode(&value); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		a := arrival{receiver: name, w: w, keep: func() { s.note(func(h *history) { keep(h, value) }) }}
		if l, ok := any(value).(letter); ok {
			a.node = l.Node
		}
		if !s.arrivals.spring(a) {
			a.keep()
		}
	})
}
