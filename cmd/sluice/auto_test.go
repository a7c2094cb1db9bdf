//go:build integration && linux

package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestAutoLayersFollowTheWorkers(t *testing.T) {
	t.Parallel()
	shape, model, config := testmodel.Small(gguf.Q8_0), filepath.Join(t.TempDir(), "deep.gguf"), filepath.Join(t.TempDir(), "sluice.yaml")
	shape.Layers = 32 // so that the second worker gets some, however slow it measures on a busy machine
	check(t, shape.Write(t.Context(), model, progress.Reporter{}))
	check(t, os.WriteFile(config, []byte("layers: auto\nrejoin-timeout: 1s\nmemory: 512M\nmodel: "+model+"\nshm-dir: "+t.TempDir()), 0o600))

	front := background(t, command(t, "serve", "--config", config, "--replica", "a", "--no-worker-timeout", "1s"))
	url := front.url("nats")
	conn := connect(t, url)
	const job = `{"prompt":"Hi","max_tokens":8,"seed":1,"ignore_eos":true}`
	front.awaitServing()
	want := request(t, conn, job)
	check(t, want.Err())
	wantParts := func(parts int) {
		t.Helper()
		eventually(t, "a job runs on the new division", func() bool {
			got := request(t, conn, job) // it waits for a change longer than for a missing worker
			check(t, got.Err())
			if status, body := get(t, front.url("http")+"/health", ""); got.Text != want.Text || status != http.StatusOK {
				t.Fatalf("the answer is %q, want %q, and /health says %s", got.Text, want.Text, body)
			}
			return len(got.Stats.Parts) == 2*parts // of prefill and of decode
		})
	}

	other := background(t, command(t, "worker", "--config", config, "--replica", "b", "--nats", url))
	wantParts(2)
	eventually(t, "no stage of an earlier range shows as down", func() bool {
		_, series := get(t, front.url("http")+"/metrics", "")
		return strings.Contains(series, "sluice_worker_up{") && !strings.Contains(upSeries(series), "} 0")
	})
	other.kill()
	wantParts(0)
	for _, line := range []string{"divided the layers", "waiting up to 1s for b, which had layers", "a worker has left"} {
		if !strings.Contains(front.wholeLog(), line) {
			t.Errorf("the log lacks %q", line)
		}
	}
}

func upSeries(series string) (lines string) {
	for line := range strings.Lines(series) {
		if strings.HasPrefix(line, "sluice_worker_up{") {
			lines += line
		}
	}
	return lines
}
