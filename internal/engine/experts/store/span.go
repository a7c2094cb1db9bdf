package store

import (
	"time"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/round"
)

const (
	// ReadTimeout is far beyond any disk that works, and below the orchestrator's default for a stalled job, so that
	// jobs move on with the cause.
	ReadTimeout = time.Minute
	// The timeout is counted in ticks, so that a pause of the process, however long, counts as one tick.
	WatchTick = ReadTimeout / 6
)

// SpanSource reads short spans of the model file as they are, with [Reader.ReadSpan]. None may touch more blocks than one of
// spanBytes can.
func SpanSource(model *gguf.File, spanBytes int) *Source {
	return &Source{Path: model.Path, shards: model.Shards, spanBytes: spanBytes}
}

// SpanBufferBytes is the memory of one reader of such a source.
func SpanBufferBytes(spanBytes int) int { return round.Up(spanBytes, blockBytes) + blockBytes } // A span may start anywhere in a block.

// BlockEnd returns the offset up to which a read that ends at end could go on at no cost.
func BlockEnd(end int64) int64 { return round.Up(end, blockBytes) }

// ReadSpan reads past the page cache, and checks what it has read. The result is valid until the reader's next read.
func (r *Reader) ReadSpan(offset int64, bytes int) ([]byte, error) {
	return r.readSpan(offset, bytes, readMode{bypassCache: true, check: true})
}

func (r *Reader) readSpan(offset int64, bytes int, how readMode) ([]byte, error) {
	start := int(offset % blockBytes)
	end := start + bytes
	return r.buffer[start:end], r.read(r.buffer[:round.Up(end, blockBytes)], offset-int64(start), end, how)
}
