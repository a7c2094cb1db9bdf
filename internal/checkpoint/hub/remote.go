package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
)

// A header is read from start to end in small steps, so each request asks for more than the last.
const (
	firstWindowBytes = 256 << 10
	maxWindowBytes   = 8 << 20
)

// ErrFetch marks a read that failed because of the hub or the network, whatever the file holds.
var ErrFetch = errors.New("cannot fetch it")

// Peek returns a reader and the size of a file, of which only what is read is fetched. That is neither kept
// nor checked. The reader is for headers, and works as long as ctx does. If it is an [io.Closer], close it.
func (c *Client) Peek(ctx context.Context, r *Revision, name string) (io.ReaderAt, int64, error) {
	file, ok := r.Files[name]
	if !ok {
		return nil, 0, &fs.PathError{Op: "fetch", Path: name, Err: fs.ErrNotExist}
	}
	if path := filepath.Join(c.Dir(r), name); hasSize(path, file.Bytes) {
		local, err := checksum.Open(path, checksum.Refetch)
		return local, file.Bytes, err
	}
	fetch := func(window []byte, offset int64) error {
		return c.retry(ctx, func() error { return c.fetchRange(ctx, c.address(r, name), window, offset) })
	}
	return &remoteFile{fetch: fetch, bytes: file.Bytes}, file.Bytes, nil
}

type remoteFile struct {
	fetch func(window []byte, offset int64) error
	bytes int64

	mu     sync.Mutex
	start  int64
	window []byte // what was last fetched, from start on
}

func (f *remoteFile) ReadAt(p []byte, offset int64) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for n < len(p) {
		at := offset + int64(n)
		if at >= f.bytes {
			return n, io.EOF
		}
		if at < f.start || at >= f.start+int64(len(f.window)) {
			window := make([]byte, min(int64(max(firstWindowBytes, 2*len(f.window))), maxWindowBytes, f.bytes-at))
			if err := f.fetch(window, at); err != nil {
				if errors.Is(err, io.EOF) { // of a connection, which must not pass for the end of the file
					err = errors.New(err.Error())
				}
				return n, fmt.Errorf("%w: %w", ErrFetch, err)
			}
			f.start, f.window = at, window
		}
		n += copy(p[n:], f.window[at-f.start:])
	}
	return n, nil
}

func (c *Client) fetchRange(ctx context.Context, address string, window []byte, offset int64) error {
	span := fmt.Sprintf("%d-%d", offset, offset+int64(len(window))-1)
	return c.get(ctx, address, span, func(response *http.Response) (err error) {
		if response.StatusCode != http.StatusPartialContent { // the server sends it all, until it is hung up on
			_, err = io.CopyN(io.Discard, response.Body, offset)
		} else if got := response.Header.Get("Content-Range"); !strings.HasPrefix(got, fmt.Sprintf("bytes %d-", offset)) {
			return fmt.Errorf("the hub sent %q for the bytes %s; check HF_ENDPOINT and any proxy", got, span)
		}
		if err == nil {
			_, err = io.ReadFull(response.Body, window)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return transientError{error: io.ErrUnexpectedEOF}
		}
		return err
	})
}
