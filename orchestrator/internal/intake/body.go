package intake

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

const (
	// A body is read into chunks that double from the first size to the second, so it holds little more than has arrived.
	firstChunkBytes, mostChunkBytes = 4 << 10, 256 << 10
	// A body over largeBodyBytes waits for memory, for up to maxWait in all. That is within a sender's wire.UploadSilence.
	largeBodyBytes, maxWait = 1 << 20, 20 * time.Second
	// leastBytesPerSecond is the slowest upload that may go on beyond its first wait.
	leastBytesPerSecond = 128 << 10
)

// ReadBody claims memory as the bytes arrive, and at their end what it takes to parse them. So a length that is only
// announced costs nothing, and one that could never be parsed is refused at once. sizeBytes is below zero if it is unknown.
//
// A large body is read only while there would be room to parse it, and waits for that.
func ReadBody(ctx context.Context, from io.Reader, sizeBytes int64, claim *allowance.Claim) ([]byte, error) {
	b := body{ctx: ctx, claim: claim, bringChunk: claim.Bring, sizeBytes: sizeBytes, patience: maxWait}
	if sizeBytes > largeBodyBytes {
		upload := claim.Upload(footprint.LeastToParse(sizeBytes), sizeBytes/4) // the margin is mostly for the body's values
		defer upload.End()
		b.bringChunk = upload.Bring
	}
	if err := b.read(from); err != nil {
		return nil, err
	}
	whole := b.chunks[0]
	if len(b.chunks) > 1 {
		if err := b.awaitTotal(footprint.LeastToParse(b.readBytes)); err != nil {
			return nil, err
		}
		whole, b.chunks = bytes.Join(b.chunks, nil), nil
	}
	return whole, b.awaitTotal(footprint.ToParse(whole))
}

// body is one call of ReadBody.
type body struct {
	ctx                  context.Context
	claim                *allowance.Claim
	bringChunk           func(bytes int64) *client.Error
	sizeBytes, readBytes int64
	chunks               [][]byte
	patience             time.Duration // what is left of maxWait
}

func (b *body) read(from io.Reader) error {
	for {
		chunkBytes := min(max(b.readBytes, firstChunkBytes), mostChunkBytes)
		if b.sizeBytes >= 0 {
			chunkBytes = min(chunkBytes, max(b.sizeBytes-b.readBytes, 0)+1) // a read needs room even to find the end
		}
		if err := b.await(func() *client.Error { return b.bringChunk(chunkBytes) }); err != nil {
			return err
		}
		chunk := make([]byte, 0, chunkBytes)
		for len(chunk) < cap(chunk) {
			n, err := from.Read(chunk[len(chunk):cap(chunk)])
			chunk, b.readBytes = chunk[:len(chunk)+n], b.readBytes+int64(n)
			if errors.Is(err, io.EOF) {
				b.chunks = append(b.chunks, chunk)
				return nil
			}
			if err != nil {
				return err
			}
		}
		b.chunks = append(b.chunks, chunk)
	}
}

// awaitTotal raises the claim to totalBytes.
func (b *body) awaitTotal(totalBytes int64) error {
	return b.await(func() *client.Error { return b.claim.Bring(max(0, totalBytes-b.claim.Bytes())) })
}

// await calls try, and for a large body waits until it succeeds.
func (b *body) await(try func() *client.Error) error {
	err := try()
	if err != nil && max(b.sizeBytes, b.readBytes) > largeBodyBytes {
		ctx, cancel := context.WithTimeout(b.ctx, b.patience)
		defer cancel()
		began := time.Now()
		err = b.claim.Await(ctx, try)
		b.patience -= time.Since(began)
	}
	if err != nil {
		return err
	}
	return nil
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
