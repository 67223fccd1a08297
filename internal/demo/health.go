package demo

import (
	"context"
	"net/http"
	"time"

	"github.com/writegate/writegate/httpgate"
)

func (a *App) mountHealth() {
	alive := func(w http.ResponseWriter, _ *http.Request) {
		httpgate.JSON(w, http.StatusOK, map[string]string{"status": "ok"})
	}
	if a.config.Metrics != nil {
		a.mux.Handle("GET /metrics", a.config.Metrics)
	}
	a.mux.HandleFunc("GET /healthz", alive)
	a.mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
		defer cancel()
		if err := a.gate.Ping(ctx); err != nil {
			httpgate.Problem(w, err)
			return
		}
		alive(w, r)
	})
}
