package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/console"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/cmd/sluice/internal/results"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newBatch reads input as a file with this name, and writes in the format of output.
func newBatch(t *testing.T, name, input, output string) *Batch {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(input), 0o600))
	file, err := jobsfile.Open(t.Context(), path, jobsfile.Options{AssignIDs: true})
	check(t, err)
	t.Cleanup(func() { file.Close() })
	format, err := results.New(file, results.Options{Path: output})
	check(t, err)
	return &Batch{File: file, Concurrency: 1, Format: format, Out: io.Discard}
}

var quiet = slog.New(slog.DiscardHandler)

func answering(answer func(prompt string) client.Result) console.RunFunc {
	return func(_ context.Context, job client.Job, _ func(client.Delta) error) client.Result {
		result := answer(job.Prompt.Text)
		result.Type = "result"
		return result
	}
}

func TestJobsRunTogetherAndAreWrittenInOrder(t *testing.T) {
	b := newBatch(t, "jobs", "slow\n{\nfast\n", "")
	var out strings.Builder
	b.Out, b.Concurrency = &out, 2
	fastRan := make(chan struct{})
	check(t, b.Run(t.Context(), answering(func(prompt string) client.Result {
		if prompt == "slow" {
			<-fastRan
		} else {
			close(fastRan)
		}
		return client.Result{Text: prompt}
	}), nil))
	if err := b.Err(); !errors.Is(err, client.ErrInvalidJob) || !strings.Contains(fmt.Sprint(err), "1 of 3") {
		t.Errorf("got error %v", err)
	}
	lines := strings.Split(out.String(), "\n")
	for i, want := range []string{"slow", "line 2", "fast"} {
		if !strings.Contains(lines[i], want) {
			t.Errorf("result %d is %s, want %q in it", i, lines[i], want)
		}
	}
}

func TestWhatWaitsForASlowJobIsBounded(t *testing.T) {
	large := strings.Repeat("x", 1<<20)
	for name, c := range map[string]struct {
		prompt, answer string
		concurrency    int
	}{"results": {"small", large, 2}, "jobs": {large, "", 100}} {
		t.Run(name, func(t *testing.T) {
			b := newBatch(t, "jobs", "slow\n"+strings.Repeat(c.prompt+"\n", 8), "")
			b.Concurrency = c.concurrency
			synctest.Test(t, func(t *testing.T) {
				var started atomic.Int32
				gate, done := make(chan struct{}), make(chan error)
				go func() {
					done <- b.Run(t.Context(), answering(func(prompt string) client.Result {
						started.Add(1)
						if prompt != "small" {
							<-gate
						}
						return client.Result{Text: c.answer}
					}), nil)
				}()
				synctest.Wait()
				if n := started.Load(); n < 1+4 || n > 1+5 {
					t.Errorf("%d jobs have started", n)
				}
				close(gate)
				if err := <-done; err != nil || started.Load() != 9 {
					t.Errorf("%d jobs ran, with error %v", started.Load(), err)
				}
			})
		})
	}
}

func TestJobsGoOnWhileTheOutputIsBlocked(t *testing.T) {
	b := newBatch(t, "jobs", strings.Repeat("a\n", 500), "")
	synctest.Test(t, func(t *testing.T) {
		var ran atomic.Int64
		reader, writer := io.Pipe()
		defer reader.Close()
		b.Out = writer
		count := answering(func(string) client.Result {
			ran.Add(1)
			return client.Result{}
		})
		go func() { _ = b.Run(t.Context(), count, nil) }() // it ends when the pipe is closed
		synctest.Wait()
		if ran.Load() != 500 {
			t.Errorf("%d jobs ran", ran.Load())
		}
	})
}
