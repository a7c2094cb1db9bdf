package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/round"
)

const (
	maxRequests = 8       // at once: a fingerprint takes two small ranges for each tensor
	pieceBytes  = 1 << 20 // written at once
)

var (
	errNoRanges = errors.New("the server ignores requests for ranges")
	errChanged  = errors.New("the hub no longer has the file as it was in that revision")
)

// rangeFetcher fetches ranges of one file into its partial file.
type rangeFetcher struct {
	client   *Client
	revision *Revision
	name     string
	filler   *checksum.Filler
	progress func(bytes int64) // is told of each piece

	// direct is where the hub redirects to, if that is known. Requests to it do not count against the hub's rate limit.
	direct atomic.Pointer[string]
}

// fetchAll takes spans of whole blocks.
func (f *rangeFetcher) fetchAll(ctx context.Context, spans []checksum.Span) error {
	spans = checksum.Cut(spans, round.Up(cmp.Or(f.client.RangeBytes, defaultRangeBytes), checksum.BlockBytes))
	if len(spans) > maxRequests {
		f.findDirect(ctx)
	}
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(maxRequests)
	for _, span := range spans {
		if failed.Err() != nil {
			break
		}
		group.Go(func() error { return f.fetch(failed, span) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// findDirect ignores failures, which the requests to the hub then report.
func (f *rangeFetcher) findDirect(ctx context.Context) {
	_ = f.client.send(ctx, http.MethodHead, f.client.address(f.revision, f.name), "", func(response *http.Response) error {
		if response.Request.Response != nil && f.isOfRevision(response) {
			f.direct.Store(new(response.Request.URL.String()))
		}
		return nil
	})
}

func (f *rangeFetcher) fetch(ctx context.Context, span checksum.Span) error {
	done := span.Start
	return f.client.retry(ctx, func() error {
		before := done
		rest := checksum.Span{Start: max(span.Start, done-checksum.BlockBytes), End: span.End} // a block overlaps, to be compared
		err := f.request(ctx, rest, func(body io.Reader) error { return f.store(body, rest, &done) })
		transient, ok := errors.AsType[transientError](err)
		if !ok {
			return err
		}
		transient.progressed = done > before
		return cmp.Or(f.filler.Commit(), error(transient))
	})
}

// request hands read the bytes of span, if the answer is for that span and that revision.
func (f *rangeFetcher) request(ctx context.Context, span checksum.Span, read func(io.Reader) error) error {
	bytes, isAnswered := fmt.Sprintf("%d-%d", span.Start, span.End-1), false
	check := func(response *http.Response) error {
		isAnswered = true
		sent, size, _ := strings.Cut(response.Header.Get("Content-Range"), "/")
		switch {
		case !f.isOfRevision(response):
			return errChanged
		case response.StatusCode != http.StatusPartialContent:
			return errNoRanges
		case size != "*" && size != fmt.Sprint(f.filler.ContentBytes()):
			return errChanged
		case !strings.HasPrefix(sent, fmt.Sprintf("bytes %d-", span.Start)):
			return fmt.Errorf("the hub sent %q for the bytes %s; check HF_ENDPOINT and any proxy", sent, bytes)
		}
		return read(response.Body)
	}
	if direct := f.direct.Load(); direct != nil {
		if err := f.client.get(ctx, *direct, bytes, check); isAnswered {
			return err
		}
		f.direct.Store(nil) // its signature may have expired
	}
	return f.client.get(ctx, f.client.address(f.revision, f.name), bytes, check)
}

// isOfRevision is false if an answer, or a redirect that led to it, names another file or commit. Some mirrors
// serve the head of main for any commit.
func (f *rangeFetcher) isOfRevision(response *http.Response) bool {
	var hash, commit string
	for ; response != nil; response = response.Request.Response {
		hash = cmp.Or(strings.Trim(response.Header.Get("X-Linked-Etag"), `W/"`), hash)
		commit = cmp.Or(response.Header.Get("X-Repo-Commit"), commit)
	}
	if want := f.revision.Files[f.name].Hash; len(hash) == len(want) {
		return hash == want
	}
	return commit == "" || commit == f.revision.Commit
}

// store puts body, which is span, in the partial file, and moves done to the end of what it has put.
func (f *rangeFetcher) store(body io.Reader, span checksum.Span, done *int64) error {
	buffer := make([]byte, min(pieceBytes, span.End-span.Start))
	for at := span.Start; at < span.End; {
		n, readErr := io.ReadFull(body, buffer[:min(pieceBytes, span.End-at)])
		if readErr != nil {
			n -= n % checksum.BlockBytes
		}
		if err := f.filler.Put(buffer[:n], at); err != nil {
			return err
		}
		at += int64(n)
		if at > *done {
			f.progress(at - *done)
			*done = at
		}
		if errors.Is(readErr, io.EOF) || errors.Is(readErr, io.ErrUnexpectedEOF) {
			return transientError{error: io.ErrUnexpectedEOF}
		}
		if readErr != nil {
			return readErr
		}
	}
	return nil
}
