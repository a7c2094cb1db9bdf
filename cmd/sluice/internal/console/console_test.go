package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/internal/wire/protocol"
)

func TestChatKeepsTheTurnsThatSucceeded(t *testing.T) {
	var out strings.Builder
	var sent []string
	c := Console{Out: &out, Notes: io.Discard, Terminal: true}
	c.Run = func(_ context.Context, job client.Job, onDelta func(client.Delta) error) client.Result {
		var turns []string
		for _, message := range job.Messages {
			turns = append(turns, message.Content)
		}
		sent = append(sent, strings.Join(turns, " "))
		last := turns[len(turns)-1]
		if last == "long" {
			return protocol.Failure("", client.ErrContextExceeded)
		}
		if err := onDelta(client.Delta{Text: "\x1b" + strings.ToUpper(last)}); err != nil {
			t.Error(err)
		}
		return client.Result{Text: strings.ToUpper(last)}
	}
	base := client.Job{Messages: []client.Message{{Role: "system", Content: "s"}}}
	if err := c.Chat(t.Context(), strings.NewReader("a\n\nlong\ncaf\xe9\nb\r\n/clear\nc\n/exit\nd\n"), nil, base); err != nil {
		t.Fatal(err)
	}
	if want := []string{"s a", "s a A long", "s a A b", "s c"}; !slices.Equal(sent, want) || out.String() != "A\nB\nC\n" {
		t.Errorf("sent %q and printed %q", sent, out.String())
	}
}

func TestAnAnswerInTextShowsItsWarnings(t *testing.T) {
	var notes strings.Builder
	c := Console{Out: io.Discard, Notes: &notes, Run: func(context.Context, client.Job, func(client.Delta) error) client.Result {
		return client.Result{Warnings: []string{"the voice is missing"}}
	}}
	if _, err := c.Ask(t.Context(), client.Job{}); err != nil || notes.String() != "warning: the voice is missing\n" {
		t.Errorf("got %q and %v", notes.String(), err)
	}
}

func TestJobsRunTogetherAndPrintInOrder(t *testing.T) {
	entries := jobsfile.Parse([]byte("slow\n{\nfast\n"))
	var out strings.Builder
	fastRan := make(chan struct{})
	c := Console{Out: &out, Run: func(_ context.Context, job client.Job, _ func(client.Delta) error) client.Result {
		if job.Prompt.Text == "slow" {
			<-fastRan
		} else {
			close(fastRan)
		}
		return client.Result{Text: job.Prompt.Text}
	}}
	if err := c.Jobs(t.Context(), entries, 2); !errors.Is(err, client.ErrInvalidJob) ||
		!strings.Contains(fmt.Sprint(err), "1 of 3") {
		t.Errorf("got error %v", err)
	}
	lines := strings.Split(out.String(), "\n")
	for i, want := range []string{"slow", "line 2", "fast"} {
		if !strings.Contains(lines[i], want) {
			t.Errorf("result %d is %s, want %q in it", i, lines[i], want)
		}
	}
}

func TestResultsThatWaitForASlowJobAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entries := jobsfile.Parse([]byte("slow\n" + strings.Repeat("large\n", 20)))
		var started atomic.Int32
		gate := make(chan struct{})
		c := Console{Out: io.Discard, Run: func(_ context.Context, job client.Job, _ func(client.Delta) error) client.Result {
			started.Add(1)
			if job.Prompt.Text == "slow" {
				<-gate
			}
			return client.Result{Text: strings.Repeat("x", 1<<20)}
		}}
		done := make(chan error)
		go func() { done <- c.Jobs(t.Context(), entries, 2) }()
		synctest.Wait()
		if n := started.Load(); n != 1+4 {
			t.Errorf("%d jobs have started", n)
		}
		close(gate)
		if err := <-done; err != nil || started.Load() != 21 {
			t.Errorf("%d jobs ran, with error %v", started.Load(), err)
		}
	})
}

func TestJobsGoOnWhileTheOutputIsBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran atomic.Int64
		reader, writer := io.Pipe()
		defer reader.Close()
		c := Console{Out: writer, Run: func(context.Context, client.Job, func(client.Delta) error) client.Result {
			ran.Add(1)
			return client.Result{}
		}}
		go func() { _ = c.Jobs(t.Context(), make([]jobsfile.Entry, 500), 4) }() // it ends when the pipe is closed
		synctest.Wait()
		if ran.Load() != 500 {
			t.Errorf("%d jobs ran", ran.Load())
		}
	})
}
