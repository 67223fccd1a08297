package gatetest

import (
	"sync"

	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/store"
)

// interceptor stands between the gate and its store. Its methods are in the files of their jobs.
type interceptor struct {
	store.Store
	crashes  crashes
	receiver receiver
	live     liveLog

	// claiming guards round, which is nil while no turn may run.
	claiming sync.Mutex
	round    *round

	// delivering guards leased, the number of channels that sinks are working on.
	delivering sync.Mutex
	leased     int
}

var _ access.Interceptor = (*interceptor)(nil)

func newInterceptor(s store.Store, send bool) *interceptor {
	return &interceptor{
		Store:    s,
		crashes:  crashes{dead: map[string]bool{}},
		receiver: receiver{send: send, answers: map[string]func(Effect) (any, error){}},
	}
}
