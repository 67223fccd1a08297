package operator

import (
	"encoding/base64"
	"encoding/binary"
)

func pageLimit(asked int) int {
	if asked <= 0 {
		return 100
	}
	return min(asked, 1000)
}

func writeCursor(before int64) string {
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint64(nil, uint64(before)))
}

func readCursor(cursor string) (before int64, ok bool) {
	if cursor == "" {
		return 1<<63 - 1, true
	}
	raw, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || len(raw) != 8 {
		return 0, false
	}
	before = int64(binary.BigEndian.Uint64(raw))
	return before, before > 0
}
