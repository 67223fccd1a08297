package store

import (
	"context"
	"time"
)

// HintLive says that there is a new live tick. A node of the first release takes it
// for HintNumbered, which costs it one read.
const HintLive = "live "

// LiveLife is how long live rows are safe from sweeping.
const LiveLife = 10 * time.Second

// KeptLiveTicks is how far a node can fall behind before it skips live rows.
const KeptLiveTicks = 20_000

// LiveEvents carries live events between nodes, with or without the owner role.
//
// Each row belongs to a live tick. These commit in the order of their numbers and name
// nothing, so a node that may not see all tenants can still follow them.
type LiveEvents interface {
	// WriteLive stores at most one row for each channel. It waits neither for the disk
	// nor for an application's transaction.
	WriteLive(ctx context.Context, rows []LiveRow) error
	// ReadLiveTicks returns the latest tick's number, and in order at most limit of
	// the ticks behind after, from among the latest KeptLiveTicks.
	ReadLiveTicks(ctx context.Context, after int64, limit int) (head int64, ticks []LiveTick, err error)
	// ReadLive returns the rows of distinct channels behind a tick and up to another,
	// each channel's in order.
	ReadLive(ctx context.Context, channels []Channel, after, to int64) ([]LiveRow, error)
}

// LiveRow is some of a channel's live events. A store only keeps their Text.
type LiveRow struct {
	Channel
	// Tick is the store's to set.
	Tick int64
	Text string
}

// LiveTick has the keys of its rows' channels, and the size of their text.
type LiveTick struct {
	Tick     int64
	Channels []int64
	Bytes    int
}
