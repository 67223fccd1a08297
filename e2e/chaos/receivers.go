package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/service"
)

// route is the way from one tenant to one receiver.
type route struct{ receiver, tenant string }

// arrival is a request to a receiver, which has neither kept nor answered it yet.
type arrival struct {
	route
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

// startReceivers returns the URL of the sink, the two receivers of effects, that of reports and the hold point.
func (s *site) startReceivers() string {
	seen := map[string]bool{}
	mux := http.NewServeMux()
	receive(s, mux, service.Sink, func(h *history, m writegate.Message) { h.Events = append(h.Events, m) })
	receive(s, mux, service.PlainStep, func(h *history, l service.Letter) { file(l, &h.Plain, &h.BranchPlain) })
	receive(s, mux, service.DedupingStep, func(h *history, l service.Letter) {
		if seen[l.Key] {
			h.Deduped++
			return
		}
		seen[l.Key] = true
		file(l, &h.Deduping, &h.BranchDeduping)
	})
	receive(s, mux, service.WorkReport, func(h *history, l service.Letter) { h.Reports = append(h.Reports, report{l, s.h.now()}) })
	receive(s, mux, service.HoldPoint, func(*history, service.Letter) {})
	return httptest.NewServer(mux).URL
}

// file keeps the branches' effects apart. They share the receivers, and so their faults.
func file(l service.Letter, announcements, branches *[]service.Letter) {
	if l.Branch {
		*branches = append(*branches, l)
	} else {
		*announcements = append(*announcements, l)
	}
}

func receive[T any](s *site, mux *http.ServeMux, name string, keep func(*history, T)) {
	mux.HandleFunc("POST /"+name, func(w http.ResponseWriter, r *http.Request) {
		var value T
		if err := json.NewDecoder(r.Body).Decode(&value); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		a := arrival{route: route{receiver: name}, w: w, keep: func() { s.note(func(h *history) { keep(h, value) }) }}
		switch v := any(value).(type) {
		case service.Letter:
			a.tenant, a.node = v.Tenant, v.Node
		case writegate.Message:
			a.tenant = v.Tenant
		}
		if _, refused := s.refused.Load(route{name, a.tenant}); refused {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		if !s.arrivals.spring(a) {
			a.keep()
		}
	})
}
