package openapi

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/web"
)

const (
	problemSchema = `{"type":"object","description":"An error, as in RFC 9457.",
		"required":["title","status","code","detail","request_id","retryable"],
		"properties":{"title":{"type":"string"},"status":{"type":"integer"},
			"code":{"type":"string","description":"Names the kind of error, and never changes."},
			"detail":{"type":"string","description":"A message in the caller's language."},
			"request_id":{"type":"string"},
			"retryable":{"type":"boolean","description":"The same request, with the same key, may succeed later."},
			"details":{"type":"object","additionalProperties":true},
			"fields":{"type":"array","items":{"$ref":"#/components/schemas/FieldError"}}}}`
	fieldErrorSchema = `{"type":"object","required":["field","message"],
		"properties":{"field":{"type":"string"},"code":{"type":"string"},"message":{"type":"string"}}}`
)

// guardCodes says for each of the gate's codes whether this operation can give it.
func (o operation) guardCodes() map[writegate.Code]bool {
	write, cookie := !o.has("Transaction.ReadOnly"), o.action.Cookie != ""
	return map[writegate.Code]bool{
		writegate.CodeInputInvalid:           true, // An unknown query parameter is enough.
		writegate.CodeIdempotencyKeyRequired: o.keyed() && o.has("Idempotency.Required"),
		writegate.CodeAuthenticationRequired: o.needsCaller() || o.authenticates(),
		writegate.CodeSessionExpired:         o.needsCaller() && cookie,
		writegate.CodeSessionRevoked:         o.needsCaller() && cookie,
		writegate.CodeOriginNotAllowed:       !o.safe || web.AllowedOf(o.Action).HasTenants(),
		writegate.CodeCSRFInvalid:            !o.safe && cookie,
		writegate.CodeBlocked:                true,
		writegate.CodeOwnerRequired:          o.has("Operator"),
		writegate.CodeBodyTooLarge:           !o.safe,
		writegate.CodeUnsupportedMediaType:   !o.safe && !o.Decoder,
		writegate.CodeRevisionConflict:       o.has("Revision"),
		writegate.CodeIdempotencyInProgress:  o.keyed(),
		writegate.CodeIdempotencyConflict:    o.keyed(),
		writegate.CodeOwnershipLost:          o.keyed() || o.has("Lease"),
		// Besides a lease, one of the database's own locks can be held for too long.
		writegate.CodeResourceBusy:  write || !o.has("Transaction.None"),
		writegate.CodeWriteConflict: write || !o.has("Transaction.None"),
		// Config.DenialsPerMinute holds for an action without a RateLimit too.
		writegate.CodeRateLimited:      true,
		writegate.CodeInternalError:    true,
		writegate.CodeMaintenance:      !o.has("DuringMaintenance"),
		writegate.CodeCircuitOpen:      !o.has("Breaker.Off"),
		writegate.CodeStoreUnavailable: true,
		writegate.CodeDeadlineExceeded: true,
		writegate.CodeOutcomeUnknown:   write,
	}
}

// refusals returns the responses other than the success, by status.
func (b *builder) refusals(o operation, own []error) (object, error) {
	all := slices.Clone(own)
	for code, possible := range o.guardCodes() {
		if possible {
			all = append(all, code)
		}
	}
	byStatus := map[int][]string{}
	for _, err := range all {
		if !errors.As(err, new(writegate.Code)) && !errors.As(err, new(*writegate.Error)) {
			return nil, fmt.Errorf("the error %q has no code; give a writegate.Code or a *writegate.Error", fmt.Sprint(err))
		}
		e := writegate.ErrorOf(err)
		byStatus[e.Status] = append(byStatus[e.Status], string(e.Code))
	}
	responses := object{}
	for status, codes := range byStatus {
		slices.Sort(codes)
		codes = slices.Compact(codes)
		headers := []string{"X-Request-Id"}
		if status == http.StatusConflict || status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
			headers = append(headers, "Retry-After")
		}
		response := object{"description": strings.Join(codes, ", "), "headers": b.useHeaders(headers...)}
		if !o.Responder {
			// Beside the reference, the codes bind a validator and leave a generator one Problem type.
			schema := object{"$ref": schemaPath + "Problem", "properties": object{"code": object{"enum": codes}}}
			response["content"] = object{"application/problem+json": object{"schema": schema}}
		}
		responses[strconv.Itoa(status)] = response
	}
	return responses, nil
}
