package hub_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/sluice/sluice/internal/checkpoint/hub"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
)

func TestPeekReadsWhatTheFileHolds(t *testing.T) {
	data := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for name, c := range map[string]struct {
		handle  func(n int64, w http.ResponseWriter, r *http.Request) bool
		refusal string
	}{
		"a plain hub": {handle: func(int64, http.ResponseWriter, *http.Request) bool { return false }},
		"no ranges": {handle: func(_ int64, _ http.ResponseWriter, r *http.Request) bool {
			r.Header.Del("Range")
			return false
		}},
		"answers cut short": {handle: func(n int64, w http.ResponseWriter, _ *http.Request) bool {
			if n%2 == 1 {
				_, _ = w.Write(data[:100])
			}
			return n%2 == 1
		}},
		"a hub that hangs up": {refusal: "cannot reach", handle: func(int64, http.ResponseWriter, *http.Request) bool {
			panic(http.ErrAbortHandler)
		}},
		"another range": {refusal: "for the bytes 1000-", handle: func(_ int64, _ http.ResponseWriter, r *http.Request) bool {
			r.Header.Set("Range", "bytes=0-")
			return false
		}},
	} {
		var requests atomic.Int64
		client := hubtest.Start(t, fstest.MapFS{"m.gguf": {Data: data}},
			onDownload(func(n int64, w http.ResponseWriter, r *http.Request) bool {
				requests.Store(n)
				return c.handle(n, w, r)
			})).Client(t)
		revision, err := client.List(t.Context(), hubtest.Repo, "")
		if err != nil {
			t.Fatal(err)
		}
		file, _, err := client.Peek(t.Context(), revision, "m.gguf")
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(io.NewSectionReader(file, 1000, 1<<30))
		if c.refusal != "" {
			if !errors.Is(err, hub.ErrFetch) || errors.Is(err, io.EOF) || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("%s: got %v", name, err)
			}
		} else if err != nil || !bytes.Equal(got, data[1000:]) || requests.Load() > 8 {
			t.Errorf("%s: got %d bytes in %d requests, %v", name, len(got), requests.Load(), err)
		}
	}
}
