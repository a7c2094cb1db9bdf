package batches

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strconv"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/orchestrator/batchline"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/batches/store"
)

const (
	// maxRequests bounds a batch. OpenAI takes 50,000.
	maxRequests = 100_000
	// A line may have 1/lineDivisor of the allowance. Its job is in memory here while the queue parses it.
	lineDivisor = 16
	// idBytes is the memory that it takes to know a custom_id again.
	idBytes = 32
)

// input reads the requests of a batch's file, one at a time.
type input struct {
	batch    *Batch
	stored   *watchedReader
	text     *bufio.Reader
	maxBytes int
	// repeated has a bit for each request whose custom_id an earlier one has.
	repeated *big.Int
	// claim covers the request that was read last.
	claim *allowance.Claim

	lines, requests int // that were read; a blank line is no request
}

// request is one line. Err says why it cannot run.
type request struct {
	*batchline.Line
	number    int // of the line, from 1
	sizeBytes int64
	Err       error
}

// openInput starts after the first skip requests. The caller must release the claim.
func (s *Service) openInput(ctx context.Context, b *Batch, repeated *big.Int, skip int) (*input, error) {
	_, limitBytes := s.config.Allowance.Bytes()
	in := &input{
		batch: b, stored: &watchedReader{Reader: s.store.Read(ctx, b.Input)}, repeated: repeated,
		maxBytes: int(min(wire.MaxJobBytes, limitBytes/lineDivisor)), claim: s.config.Allowance.Claim(),
	}
	in.text = bufio.NewReader(charset.NewReader(in.stored, nil))
	for in.requests < skip {
		if _, err := in.nextText(); err != nil {
			return nil, err
		}
	}
	return in, nil
}

// watchedReader keeps the storage's error, to tell it from one in the text.
type watchedReader struct {
	io.Reader
	err error
}

func (r *watchedReader) Read(into []byte) (n int, err error) {
	n, r.err = r.Reader.Read(into)
	return n, r.err
}

// nextText returns the next line that is not blank, or of a long one a little over maxBytes. It fails with io.EOF at the end.
func (in *input) nextText() (text []byte, err error) {
	for isBlank := true; isBlank; in.lines++ {
		text = text[:0]
		for isCut := true; isCut; {
			var part []byte
			part, err = in.text.ReadSlice('\n')
			isCut = errors.Is(err, bufio.ErrBufferFull)
			isBlank = isBlank && len(bytes.TrimSpace(part)) == 0
			if len(text) <= in.maxBytes {
				text = append(text, part...)
			}
		}
		if err != nil && (isBlank || !errors.Is(err, io.EOF)) {
			return nil, in.explain(err)
		}
	}
	in.requests++
	return text, nil
}

// explain makes a problem of an error that another attempt would have too.
func (in *input) explain(err error) error {
	switch {
	case errors.Is(err, store.ErrLost):
		return &problem{"input_lost", "cannot read the input: " + err.Error()}
	case errors.Is(err, io.EOF), errors.Is(err, in.stored.err):
		return err
	}
	return &problem{"invalid_encoding", "cannot read the input: " + err.Error()}
}

// next waits for the memory to parse a request.
func (in *input) next(ctx context.Context) (request, error) {
	in.claim.Release()
	text, err := in.nextText()
	if err != nil {
		return request{}, err
	}
	r := request{Line: &batchline.Line{}, number: in.lines, sizeBytes: int64(len(text))}
	var refusal *client.Error
	if len(text) > in.maxBytes {
		refusal = allowance.PromptTooLarge("the line", int64(in.maxBytes))
	} else {
		in.claim.Adjust(r.sizeBytes)
		err = wait.Retry(ctx, func() bool {
			refusal = in.claim.Bring(footprint.ToParse(text) - r.sizeBytes)
			return refusal == nil || !refusal.Retryable
		})
	}
	if refusal != nil {
		r.Line, r.Err = batchline.Identify(text), refusal
		return r, err
	}
	r.Line, r.Err = batchline.Parse(text)
	switch {
	case r.Err != nil:
	case r.URL != in.batch.Endpoint:
		r.Err = client.ErrInvalidJob.Withf("url must be the batch's endpoint, %s (found %s)", in.batch.Endpoint, r.URL)
	case in.repeated.Bit(in.requests) == 1:
		r.Err = client.ErrInvalidJob.Withf("custom_id is the same as on an earlier line")
	}
	return r, err
}

// jobID names one of a request's jobs within the batch.
func (r *request) jobID(index int) string { return strconv.Itoa(r.number) + "-" + strconv.Itoa(index) }

// check reads a whole file. It counts the requests, and finds those whose custom_id an earlier one has.
func (s *Service) check(ctx context.Context, b *Batch) (total int, repeated *big.Int, err error) {
	if err := s.checking.Acquire(ctx, 1); err != nil {
		return 0, nil, err
	}
	defer s.checking.Release(1)
	repeated = new(big.Int)
	in, err := s.openInput(ctx, b, repeated, 0)
	if err != nil {
		return 0, nil, err
	}
	seen := map[[12]byte]struct{}{}
	defer in.claim.Release()
	for {
		text, err := in.nextText()
		switch {
		case errors.Is(err, io.EOF) && in.requests == 0:
			return 0, nil, &problem{"empty_file", "the input has no requests"}
		case errors.Is(err, io.EOF):
			return in.requests, repeated, nil
		case err != nil:
			return 0, nil, err
		case in.requests > maxRequests:
			return 0, nil, &problem{"too_many_requests", fmt.Sprintf("the input has more than %d requests: split it", maxRequests)}
		}
		id := batchline.Identify(text).CustomID
		sum := sha256.Sum256([]byte(id))
		if _, isRepeated := seen[[12]byte(sum[:])]; isRepeated && id != "" {
			repeated.SetBit(repeated, in.requests, 1)
		}
		seen[[12]byte(sum[:])] = struct{}{}
		in.claim.Adjust(idBytes)
	}
}
