package writegate

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/secret"
	"github.com/writegate/writegate/internal/store"
)

// admit is stage 5. It asks for the lease and opens the transaction too, since
// a call without rivals can have all that in one round trip.
func (r *run) admit(ctx context.Context, c *claim) (replay *commit, err error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	options, err := r.txOptions()
	if err != nil {
		return nil, err
	}
	c.start(options, &r.spec)
	r.progress.note(func(p *progress) { p.keyed = c.keyed() })

	rate, behind := r.rate(), false
	if lease := options.Claim.Lease; lease != nil {
		behind = !c.queueFor(lease) && c.waits
	}
	switch {
	case r.limitedOutside():
		return r.admitOutside(ctx, c, rate)
	case behind:
		// It must not overtake the calls that wait for the lease on this node.
		return r.ask(ctx, c, keyAlone, rate)
	}
	return r.ask(ctx, c, wholeClaim, rate)
}

// admitOutside asks for the key first, so that a replay spends no quota, and leaves the
// lease for last, so that a refused call holds up nobody.
func (r *run) admitOutside(ctx context.Context, c *claim, rate *store.Rate) (replay *commit, err error) {
	if replay, err := r.ask(ctx, c, keyAlone, nil); replay != nil || err != nil {
		return replay, err
	}
	if rate.Extra >= rate.Limit {
		return nil, rateLimited(rate, 0)
	}
	allowed, quota, err := r.take(ctx, rate)
	if err != nil {
		return nil, fmt.Errorf("%w: the rate limiter failed: %w", store.ErrUnavailable, err)
	}
	if r.noteQuota(quota.Remaining, quota.Reset); !allowed {
		return nil, rateLimited(rate, quota.Reset)
	}
	return nil, nil
}

func (r *run) take(ctx context.Context, rate *store.Rate) (allowed bool, state Quota, err error) {
	limiter, bucket := r.gate.config.Limiter, Bucket{rate.Key, rate.Limit, rate.Window}
	if r.spec.RateLimit.Cost == nil {
		return limiter.Take(ctx, bucket)
	}
	return limiter.(CostLimiter).TakeN(ctx, bucket, 1+rate.Extra) // Define has checked.
}

// rateLimited invites no retry of a call that no window can hold.
func rateLimited(rate *store.Rate, reset time.Duration) *Error {
	e := fail(CodeRateLimited, nil)
	if rate.Extra < rate.Limit {
		return e.after(reset)
	}
	e.Retryable = false
	return e.With("cost", rate.Extra+1).With("limit", rate.Limit)
}

func (r *run) limitedOutside() bool { return r.spec.RateLimit != nil && r.gate.config.Limiter != nil }

// exclude is stage 6. A waiter holds no connection, and asks the store when the node's queue
// says so. The stage's other half, the revision check, runs in each attempt's transaction.
func (r *run) exclude(ctx context.Context, c *claim) (replay *commit, err error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	giveUp := time.Now()
	if r.spec.Lease != nil {
		giveUp = giveUp.Add(r.spec.Lease.Wait)
	}
	for !c.granted() && replay == nil && err == nil {
		if c.refused && !time.Now().Before(giveUp) {
			return nil, fail(CodeResourceBusy, nil).after(time.Second)
		}
		if c.ticket != nil {
			if err := c.ticket.Await(ctx, giveUp); err != nil {
				return nil, err
			}
		}
		replay, err = r.ask(ctx, c, wholeClaim, nil)
	}
	return replay, err
}

// ask has the store decide. It returns neither a replay nor an error if the call may
// go on, to its work or to wait for its lease.
func (r *run) ask(ctx context.Context, c *claim, part claimPart, rate *store.Rate) (replay *commit, err error) {
	a, err := r.withCallerConfirmed(ctx, func(caller *store.Lookup) (store.Admission, error) {
		return c.ask(ctx, part, rate, caller)
	})
	if a.Quota != nil {
		r.noteQuota(a.Quota.Remaining, a.Quota.Reset)
	}
	if err != nil {
		return nil, err
	}
	switch a.Verdict {
	case store.Admitted, store.LeaseBusy:
		r.call.token = a.Token
		return nil, nil
	case store.Replay:
		return r.replay(a.Result)
	case store.Blocked:
		return nil, r.call.blocked(*a.Block)
	case store.KeyConflict:
		return nil, fail(CodeIdempotencyConflict, nil)
	case store.InProgress:
		return nil, fail(CodeIdempotencyInProgress, nil).after(time.Second)
	case store.RateLimited:
		return nil, rateLimited(rate, a.Quota.Reset)
	}
	return nil, errors.New("the store gave an unknown verdict: " + string(a.Verdict))
}

func (r *run) noteQuota(remaining int, reset time.Duration) {
	quota := &Quota{r.spec.RateLimit.Limit, r.spec.RateLimit.Window, max(remaining, 0), reset}
	r.progress.note(func(p *progress) { p.report.Meta.RateLimit = quota })
}

// txOptions says what the call asks for: its transaction, key, lease and revision lock.
func (r *run) txOptions() (o store.TxOptions, err error) {
	t := r.spec.Transaction
	o = store.TxOptions{
		Tenant: r.call.tenant, Code: r.spec.Name, Isolation: t.Isolation, ReadOnly: t.ReadOnly, Repeatable: r.spec.Retry.Attempts > NoRetry,
		Claim:   store.Claim{ID: uuid.NewString(), Tenant: store.StoredTenant(r.call.tenant)},
		MaxIdle: r.spec.Timeout + r.spec.LateLimit + storeTimeout,
	}
	if o.Claim.Reservation, err = r.reservation(); err != nil {
		return o, err
	}
	if lease := r.spec.Lease; lease != nil {
		key := r.call.resource.String()
		if lease.Key != nil {
			key = lease.Key(r.call, r.in)
		}
		if key == "" {
			return o, invalidField("resource", codeRequired)
		}
		o.Claim.Lease = &store.Lease{Key: secret.Digest(key), Life: lease.TTL}
	}
	if revision := r.spec.Revision; revision != nil {
		resource := r.call.resource
		if revision.Resource != nil {
			resource = revision.Resource(r.in)
		}
		o.Revision = secret.Digest(resource.Type, resource.ID)
	}
	return o, nil
}

// reservation returns nil for a call that runs without a key.
func (r *run) reservation() (*store.Reservation, error) {
	policy := r.spec.Idempotency
	// With no scope, strangers would share their keys.
	if policy == nil || policy.Scope == nil && r.call.actor.ID == "" {
		return nil, nil
	}
	key, err := r.idempotencyKey()
	switch {
	case err != nil:
		return nil, err
	case key == "" && policy.Required:
		return nil, fail(CodeIdempotencyKeyRequired, nil)
	case key == "":
		return nil, nil
	}
	kind, scope := "actor", r.call.actor.String()
	if policy.Scope != nil {
		if custom := policy.Scope(r.call, r.in); custom != "" {
			kind, scope = "custom", custom
		}
	}
	if scope == "" {
		return nil, fail(CodeInputInvalid, errors.New("Idempotency.Scope returned nothing for an anonymous caller"))
	}
	hashes, err := r.requestHashes()
	return &store.Reservation{Key: secret.Digest(r.spec.Name, kind, scope, key), Hashes: hashes, Life: policy.Life, Keep: policy.TTL}, err
}

func (r *run) rate() *store.Rate {
	limit := r.spec.RateLimit
	if limit == nil {
		return nil
	}
	rate := &store.Rate{Tenant: store.StoredTenant(r.call.tenant), Limit: limit.Limit, Window: limit.Window}
	if limit.Cost != nil {
		rate.Extra = max(limit.Cost(r.call, r.in), 1) - 1
	}
	if limit.Key == nil {
		rate.Key = secret.Digest("caller", r.spec.Name, rate.Tenant, r.caller())
	} else {
		rate.Tenant = store.NoTenant
		rate.Key = secret.Digest("custom", limit.Key(r.call, r.in), strconv.Itoa(limit.Limit), limit.Window.String())
	}
	return rate
}
