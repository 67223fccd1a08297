package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// probeSize is more than a file system keeps in a file's own entry.
const probeSize = 8 << 10

// Ping checks that both files can be read and written. It takes no turn among the
// writers, since an action may keep the lock for long.
func (s *sqliteStore) Ping(ctx context.Context) error {
	for _, f := range []*file{s.data, s.control} {
		if err := f.read(ctx, func(c *conn) error { return c.exec(`select count(*) from writegate_migrations`) }); err != nil {
			return err
		}
		if err := f.writer.checkWritable(); err != nil {
			return err
		}
	}
	return checkRoom(s.path)
}

func (s *sqliteStore) Now(ctx context.Context) (now time.Time, err error) {
	err = s.data.read(ctx, func(c *conn) error {
		now = time.UnixMicro(c.now)
		return nil
	})
	return now, err
}

// checkRoom writes a file of its own. A write to the database would prove less,
// as it can reuse room in one file's log while the other's cannot grow.
func checkRoom(path string) error {
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-ping-")
	if errors.Is(err, fs.ErrPermission) {
		return nil // Files that exist can be written without leave to make others.
	}
	if err == nil {
		_, err = f.Write(make([]byte, probeSize))
		err = errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	if err != nil {
		return fmt.Errorf("%w: its disk takes no writes: %w; free some space, or mount it for writing", store.ErrUnavailable, err)
	}
	return nil
}
