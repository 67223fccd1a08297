package admin

import (
	"cmp"
	"context"
	"errors"
	"mime"
	"net/http"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/operator"
)

// tenantRows is the length of the lists on a tenant's page.
const tenantRows = 8

// tenantPage without a Tenant has only the activity of all, to pick one from.
type tenantPage struct {
	Tenant    string               `json:"tenant"`
	State     operator.TenantState `json:"state,omitempty"`
	Activity  activity             `json:"activity"`
	Turns     turnList             `json:"turns"`
	Schedules scheduleList         `json:"schedules"`
	Block     block                `json:"block,omitzero"`
}

func (s *server) mountTenant() {
	on := read(s, "tenant", s.showTenant)
	change(s, "tenant.block", on, s.addBlock)
	change(s, "tenant.unblock", on, s.removeBlock)
	change(s, "tenant.erase", on, s.eraseTenant)
	s.mountExport(on)
}

func (s *server) showTenant(ctx context.Context, c *writegate.Call, in activityQuery) (t tenantPage, err error) {
	t.Tenant = strings.TrimSpace(in.Tenant)
	if t.Activity, err = s.activity(ctx, c, in); err != nil || t.Tenant == "" {
		return t, err
	}
	var errs [4]error
	subject := operator.Block{Tenant: t.Tenant}
	var found *operator.Block
	found, errs[0] = access.Of(s.desk).ShowBlock(ctx, subject)
	t.Block = blockOf(subject, found)
	t.Turns, errs[1] = s.listTurns(ctx, c, turnQuery{Tenant: t.Tenant, paging: paging{Limit: tenantRows}})
	t.Schedules, errs[2] = s.listSchedules(ctx, c, scheduleQuery{Tenant: t.Tenant, paging: paging{Limit: tenantRows}})
	var status operator.TenantStatus
	status, errs[3] = s.desk.ShowTenant(ctx, t.Tenant)
	t.State = status.State
	return t, cmp.Or(errs[:]...)
}

type tenantErase struct {
	Tenant string `json:"tenant"`
	// Confirm repeats Tenant.
	Confirm string `json:"confirm"`
}

func (s *server) eraseTenant(ctx context.Context, c *writegate.Call, in tenantErase) (changed, error) {
	if strings.TrimSpace(in.Confirm) != in.Tenant {
		return changed{}, writegate.Invalid("confirm", "must be the tenant's name, exactly")
	}
	report, err := s.desk.For(c).EraseTenant(ctx, in.Tenant, operator.EraseOptions{})
	out := changed{1, "Erased the tenant " + in.Tenant + ". Rows deleted: " + number(report.Rows) + "."}
	if report.Rows == 0 {
		out = changed{0, "The tenant " + in.Tenant + " had no rows to erase."}
	}
	out.Message = strings.Join(append([]string{out.Message}, report.Warnings...), " ")
	return out, err
}

type export struct {
	Tenant string `json:"tenant"`
}

type allowedExport struct {
	export
	By writegate.Actor `json:"by"`
}

// mountExport streams in the responder, since a file may take longer than an action can,
// and must not be stored as its result.
func (s *server) mountExport(on pageRoute) {
	const name = "tenant.export"
	handler := define(s, name, writegate.Spec[export, allowedExport]{Audit: writegate.Audit[export, allowedExport]{Delegated: true}},
		func(_ context.Context, c *writegate.Call, in export) (allowedExport, error) {
			return allowedExport{in, c.Actor()}, nil
		})
	s.routes["api/"+name] = handler.WithResponder(func(w http.ResponseWriter, r *http.Request, res writegate.Result[allowedExport], err error) {
		if err := s.download(w, r, res.Value, err); err != nil {
			httpgate.Problem(w, err)
		}
	})
	s.routes[name] = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			redirect(w, on.name, r.URL.Query())
			return
		}
		handler.WithResponder(func(w http.ResponseWriter, _ *http.Request, res writegate.Result[allowedExport], err error) {
			if err := s.download(w, r, res.Value, err); err != nil {
				s.refuse(w, r, on, &form{name: name, Failure: failureOf(err, res.Meta)}, res.Meta.CSRFToken)
			}
		}).ServeHTTP(w, withQuery(r, ""))
	})
}

// download returns a *writegate.Error if nothing was written. After that it can only
// break the connection, so that the browser does not take half a file for a whole one.
func (s *server) download(w http.ResponseWriter, r *http.Request, allowed allowedExport, refusal error) error {
	if refusal != nil {
		return refusal
	}
	file := &attachment{to: w, name: "tenant-" + allowed.Tenant + ".jsonl"}
	_, err := s.desk.As(allowed.By).ExportTenant(r.Context(), allowed.Tenant, file, operator.ExportOptions{})
	switch e, coded := errors.AsType[*writegate.Error](explain(err)); {
	case err == nil:
		return nil
	case file.begun:
		s.parts.Log.WarnContext(r.Context(), "writegate: a tenant's export was cut off", "error", err)
		panic(http.ErrAbortHandler)
	case errors.Is(err, writegate.CodeNotFound):
		return &writegate.Error{Code: writegate.CodeNotFound, Status: http.StatusNotFound, Message: "This tenant has no rows to export."}
	case coded:
		return e
	}
	s.parts.Log.ErrorContext(r.Context(), "writegate: a tenant's export failed", "error", err)
	return &writegate.Error{Code: writegate.CodeInternalError, Status: http.StatusInternalServerError, Message: "The export failed. The log says why."}
}

// attachment sets its headers with the first bytes.
type attachment struct {
	to    http.ResponseWriter
	name  string
	begun bool
}

func (a *attachment) Write(p []byte) (int, error) {
	if !a.begun {
		a.begun = true
		a.to.Header().Set("Content-Type", "application/jsonl")
		a.to.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": a.name}))
	}
	// This replaces the server's limit on the whole answer. A stalled client must not hold the snapshot for good.
	_ = http.NewResponseController(a.to).SetWriteDeadline(time.Now().Add(time.Minute)) // Not every writer has deadlines.
	return a.to.Write(p)
}
