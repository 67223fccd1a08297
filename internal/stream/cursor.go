package stream

import (
	"encoding/base64"
	"encoding/binary"
	"strings"
)

// MaxChannels bounds the channels of one cursor, and so of one stream.
const MaxChannels = 100

// A cursor has a part for each channel, joined by dots: the channel's key and a
// position, in base64. It grants nothing, so it needs no signature.
const (
	partBytes   = 16
	partLength  = 22
	maxPosition = 1 << 62
)

func appendPart(cursor []byte, key, position int64) []byte {
	if len(cursor) > 0 {
		cursor = append(cursor, '.')
	}
	var raw [partBytes]byte
	binary.BigEndian.PutUint64(raw[:], uint64(key))
	binary.BigEndian.PutUint64(raw[8:], uint64(position))
	return base64.RawURLEncoding.AppendEncode(cursor, raw[:])
}

// parseCursor returns the positions by channel key, or nil if any part is bad.
func parseCursor(cursor string) map[int64]int64 {
	if len(cursor) > MaxChannels*(partLength+1) {
		return nil
	}
	positions := map[int64]int64{}
	for part := range strings.SplitSeq(cursor, ".") {
		raw, err := base64.RawURLEncoding.Strict().DecodeString(part)
		if err != nil || len(part) != partLength || len(raw) != partBytes {
			return nil
		}
		key, position := int64(binary.BigEndian.Uint64(raw)), binary.BigEndian.Uint64(raw[8:])
		if _, twice := positions[key]; twice || position > maxPosition {
			return nil
		}
		positions[key] = int64(position)
	}
	return positions
}
