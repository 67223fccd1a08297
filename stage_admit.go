package writegate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/keyring"
	"github.com/writegate/writegate/internal/names"
)

// Limiter keeps rate limits outside the store. It is asked once for each call,
// after the idempotency key was reserved. Its error becomes store_unavailable.
type Limiter interface {
	// Take spends one unit of the bucket, if there is one, atomically across nodes.
	Take(ctx context.Context, b Bucket) (allowed bool, state Quota, err error)
}

// Bucket is one rate limit of one caller.
type Bucket struct {
	// Key is a hash, which holds no tenant, actor or address in the clear.
	Key    []byte
	Limit  int
	Window time.Duration
}

// admit is stage 5. It asks for the lease and opens the transaction too, since
// a call without rivals can have all that in one round trip.
func (r *run) admit(ctx context.Context) error {
	if err := r.prepareClaim(); err != nil {
		return err
	}
	r.startHeartbeat(ctx)
	rate := r.rate()
	if rate == nil || r.gate.config.Limiter == nil {
		return r.askAdmission(ctx, driver.Ask{Claim: r.options.Claim, Rate: rate}, true)
	}
	reservation := r.options.Claim
	reservation.Lease = nil
	if err := r.askAdmission(ctx, driver.Ask{Claim: reservation}, false); err != nil {
		return err
	}
	return r.askLimiter(ctx, rate)
}

func (r *run) prepareClaim() (err error) {
	t := r.spec.Transaction
	r.options = driver.TxOptions{
		Tenant: r.call.tenant, Isolation: t.Isolation, ReadOnly: t.ReadOnly,
		Claim:   driver.Claim{ID: uuid.NewString(), Tenant: names.Shelf(r.call.tenant)},
		MaxIdle: r.spec.Timeout + r.gate.config.LateLimit + storeTimeout,
	}
	if r.options.Claim.Reservation, err = r.reservation(); err != nil {
		return err
	}
	if r.options.Claim.Lease, err = r.lease(); err != nil {
		return err
	}
	if revision := r.spec.Revision; revision != nil {
		resource := r.call.resource
		if revision.Resource != nil {
			resource = revision.Resource(r.in)
		}
		r.options.Revision = keyring.Digest(resource.Type, resource.ID)
	}
	r.progress.note(func(f *facts) { f.keyed = r.keyed() })
	return nil
}

func (r *run) keyed() bool { return r.options.Claim.Reservation != nil }

func (r *run) rate() *driver.Rate {
	limit := r.spec.RateLimit
	if limit == nil {
		return nil
	}
	rate := &driver.Rate{Tenant: names.Shelf(r.call.tenant), Limit: limit.Limit, Window: limit.Window}
	if limit.Key == nil {
		rate.Key = keyring.Digest("caller", r.spec.Name, rate.Tenant, r.caller())
	} else {
		rate.Tenant = driver.NoTenant
		rate.Key = keyring.Digest("custom", limit.Key(r.call, r.in), strconv.Itoa(limit.Limit), limit.Window.String())
	}
	return rate
}

func (r *run) askLimiter(ctx context.Context, rate *driver.Rate) error {
	allowed, state, err := r.gate.config.Limiter.Take(ctx, Bucket{rate.Key, rate.Limit, rate.Window})
	if err != nil {
		return fmt.Errorf("%w: the rate limiter failed: %w", driver.ErrUnavailable, err)
	}
	r.noteQuota(state.Remaining, state.Reset)
	if !allowed {
		return fail(CodeRateLimited, nil).after(state.Reset)
	}
	return nil
}

func (r *run) noteQuota(remaining int, reset time.Duration) {
	quota := &Quota{r.spec.RateLimit.Limit, r.spec.RateLimit.Window, max(remaining, 0), reset}
	r.progress.note(func(f *facts) { f.report.Meta.RateLimit = quota })
}

// askAdmission returns nil if the call may go on, to its work or to wait for its
// lease. whole says that the ask is for the whole claim.
func (r *run) askAdmission(ctx context.Context, ask driver.Ask, whole bool) error {
	var begin *driver.TxOptions
	if whole && !r.spec.Transaction.None {
		begin = &r.options
	}
	// Set first: the store may grant the claim and its reply be lost.
	held := r.holding
	r.holding = held || !ask.Claim.Empty()
	asked := time.Now()
	a, tx, err := r.admitAndConfirm(ctx, ask, begin)
	if a.Quota != nil {
		r.noteQuota(a.Quota.Remaining, a.Quota.Reset)
	}
	// Only the transaction failed, at the revision lock. The first attempt opens another.
	if a.Verdict == driver.Admitted && errors.Is(err, driver.ErrConflict) {
		err = nil
	}
	switch {
	case err != nil:
		return err
	case a.Verdict == driver.LeaseBusy, a.Verdict == driver.Admitted && !whole:
		return nil
	case a.Verdict == driver.Admitted:
		r.tx, r.admitted, r.call.token = tx, true, a.Token
		if r.beat != nil {
			r.beat.Granted(asked)
		}
		return nil
	}
	r.holding = held
	return r.refusal(a)
}

func (r *run) refusal(a driver.Admission) error {
	switch a.Verdict {
	case driver.Blocked:
		return ruleError(*a.Block)
	case driver.KeyConflict:
		return fail(CodeIdempotencyConflict, nil)
	case driver.InProgress:
		return fail(CodeIdempotencyInProgress, nil).after(time.Second)
	case driver.RateLimited:
		return fail(CodeRateLimited, nil).after(a.Quota.Reset)
	case driver.Replay:
		return cmp.Or(r.replay(a.Result), errReplayed)
	}
	return errors.New("the store gave an unknown verdict: " + string(a.Verdict))
}

func (r *run) replay(stored []byte) error {
	p := &product{out: r.newOutput()}
	if len(stored) > 0 {
		if err := p.out.decode(stored); err != nil {
			return fmt.Errorf("the write was done, but its stored result no longer decodes: %w", err)
		}
	}
	r.committed = p
	r.progress.note(func(f *facts) { f.report.Meta.Replayed = true })
	return nil
}
