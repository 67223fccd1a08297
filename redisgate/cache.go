package redisgate

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// Get returns a value that was set for the key. It may be an old one: the gate
// judges each value against the database's history.
func (b *Backend) Get(ctx context.Context, key string) (value []byte, found bool, err error) {
	value, err = ask(ctx, b.timeout, func(ctx context.Context) ([]byte, error) {
		return b.client.Get(ctx, b.cacheKey(key)).Bytes()
	})
	if errors.Is(err, redis.Nil) {
		return nil, false, nil
	}
	return value, err == nil, err
}

// Set stores a value for at most ttl.
func (b *Backend) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	_, err := ask(ctx, b.timeout, func(ctx context.Context) (string, error) {
		// To the client, no ttl means for ever.
		return b.client.Set(ctx, b.cacheKey(key), value, max(ttl, time.Millisecond)).Result()
	})
	return err
}

func (b *Backend) cacheKey(key string) string { return b.prefix + "cache:" + key }
