package hub_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
)

// The headers have the form that huggingface_hub's parse_ratelimit_headers documents.
func TestARefusalSaysHowLongToWait(t *testing.T) {
	for _, c := range []struct {
		status                int
		rateLimit, retryAfter string
		want                  time.Duration
	}{
		{429, `"api";r=0;t=55`, "", 56 * time.Second},
		{429, `"resolvers"; r=0; t=299`, "", 300 * time.Second},
		{429, `"api";r=7;t=200, "resolvers";t=20;r=0`, "", 21 * time.Second},
		{429, `"api";r=7;t=200`, "9", 9 * time.Second},
		{429, `"api";r=0;t=99999999999999999999`, "", 6 * time.Minute},
		{429, "nonsense", "-3", time.Millisecond},
		{503, `"api";r=0;t=55`, "", time.Millisecond},
	} {
		_, client := start(t, func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("RateLimit", c.rateLimit)
			w.Header().Set("Retry-After", c.retryAfter)
			w.WriteHeader(c.status)
			return true
		})
		ctx, cancel := context.WithCancel(t.Context())
		var log strings.Builder
		client.Log = slog.New(slog.NewTextHandler(&log,
			&slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
				cancel() // the wait is logged before it starts
				return a
			}}))
		_, err := client.List(ctx, hubtest.Repo, "")
		if err == nil || !strings.HasSuffix(log.String(), fmt.Sprintf(" in=%v\n", c.want)) {
			t.Errorf("%+v: got %v, and the log %q", c, err, &log)
		}
		cancel()
	}
}

func TestALargeFileIsFetchedInRanges(t *testing.T) {
	const limit = 4000
	var spans []string
	_, c := start(t, onDownload(func(n int64, w http.ResponseWriter, r *http.Request) bool {
		var from, to int
		_, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &from, &to)
		if err != nil || to-from >= limit { // as the hub's CDN does
			w.WriteHeader(http.StatusBadRequest)
			return true
		}
		spans = append(spans, fmt.Sprintf("%d-%d", from, to))
		if n == 2 {
			sendPart(w, r, 500)
		}
		return n == 2
	}))
	c.RangeBytes = limit
	mustFetch(t, c)
	if want := []string{"0-3999", "4000-7999", "4500-8499", "8500-9999"}; !slices.Equal(spans, want) {
		t.Errorf("asked for %q", spans)
	}
}

func TestAMirrorWithoutRangesSendsALargeFileOnce(t *testing.T) {
	server, c := start(t, func(_ http.ResponseWriter, r *http.Request) bool {
		r.Header.Del("Range")
		return false
	})
	c.RangeBytes = 4000
	mustFetch(t, c)
	if server.Downloads() != 1 {
		t.Errorf("%d downloads", server.Downloads())
	}
}

func TestTheWaitDoublesUntilFiveTriesHaveFailed(t *testing.T) {
	_, client := start(t, func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
	var waits []string
	noteWait := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "in" {
			waits = append(waits, a.Value.String())
		}
		return a
	}
	client.Log = slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{ReplaceAttr: noteWait}))
	_, err := client.List(t.Context(), hubtest.Repo, "")
	if err == nil || !strings.Contains(err.Error(), "HTTP 502 Bad Gateway (tried 5 times)") {
		t.Errorf("got %v", err)
	}
	if want := []string{"1ms", "2ms", "4ms", "8ms"}; !slices.Equal(waits, want) {
		t.Errorf("waited %v", waits)
	}
}
