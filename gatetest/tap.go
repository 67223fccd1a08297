package gatetest

import (
	"sync"

	"github.com/writegate/writegate/internal/backstage"
	"github.com/writegate/writegate/internal/driver"
)

// tap stands between the gate and its store. Its methods are in the files of their jobs.
type tap struct {
	driver.Store
	crashes  crashes
	receiver receiver

	// claiming guards round, which is nil while no turn may run.
	claiming sync.Mutex
	round    *round

	// delivering guards leased, the number of channels that sinks are working on.
	delivering sync.Mutex
	leased     int
}

var _ backstage.Tap = (*tap)(nil)

func newTap(store driver.Store, send bool) *tap {
	return &tap{
		Store:    store,
		crashes:  crashes{dead: map[string]bool{}},
		receiver: receiver{send: send, answers: map[string]func(Effect) (any, error){}},
	}
}
