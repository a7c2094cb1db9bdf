package intake

import (
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

const (
	// A body is read into chunks that double from the first size to the second, so it holds little more than has arrived.
	firstChunkBytes, mostChunkBytes = 4 << 10, 256 << 10
	// leastBytesPerSecond is the slowest upload that may go on beyond its first wait.
	leastBytesPerSecond = 128 << 10
)

// ReadBody claims memory as the bytes arrive, and at their end what it takes to parse them. So a length that is only
// announced costs nothing, and one that could never be parsed is refused at once. sizeBytes is below zero if it is unknown.
func ReadBody(from io.Reader, sizeBytes int64, claim *allowance.Claim) ([]byte, error) {
	if err := claim.CouldBring(footprint.LeastToParse(max(sizeBytes, 0))); err != nil {
		return nil, err
	}
	chunks, readBytes, err := readChunks(from, sizeBytes, claim)
	if err != nil {
		return nil, err
	}
	bringUpTo := func(bytes int64) error {
		if err := claim.Bring(max(0, bytes-claim.Bytes())); err != nil {
			return err
		}
		return nil
	}
	body := chunks[0]
	if len(chunks) > 1 {
		if err := bringUpTo(footprint.LeastToParse(readBytes)); err != nil {
			return nil, err
		}
		body = bytes.Join(chunks, nil)
	}
	return body, bringUpTo(footprint.ToParse(body))
}

func readChunks(from io.Reader, sizeBytes int64, claim *allowance.Claim) (chunks [][]byte, readBytes int64, _ error) {
	for {
		chunkBytes := min(max(readBytes, firstChunkBytes), mostChunkBytes)
		if sizeBytes >= 0 {
			chunkBytes = min(chunkBytes, max(sizeBytes-readBytes, 0)+1) // a read needs room even to find the end
		}
		if err := claim.Bring(chunkBytes); err != nil {
			return nil, 0, err
		}
		chunk := make([]byte, 0, chunkBytes)
		for len(chunk) < cap(chunk) {
			n, err := from.Read(chunk[len(chunk):cap(chunk)])
			chunk, readBytes = chunk[:len(chunk)+n], readBytes+int64(n)
			if errors.Is(err, io.EOF) {
				return append(chunks, chunk), readBytes, nil
			}
			if err != nil {
				return nil, 0, err
			}
		}
		chunks = append(chunks, chunk)
	}
}

// Pace bounds how long a body that is still arriving may hold its memory.
type Pace struct {
	began time.Time
	wait  time.Duration
}

// NewPace starts the clock. wait is the longest silence, and also the head start that a body has on the slowest rate.
func NewPace(wait time.Duration) Pace { return Pace{time.Now(), wait} }

// Deadline is when more must have come of a body of which so many bytes have.
func (p Pace) Deadline(readBytes int64) time.Time {
	earned := time.Duration(readBytes) * time.Second / leastBytesPerSecond
	return p.began.Add(p.wait + min(earned, time.Since(p.began)))
}
