//go:build integration

package httpapi

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"

	"github.com/sluice/sluice/orchestrator/internal/batches"
)

func TestLinesAndAnswersLargerThanAMessage(t *testing.T) {
	c := newQueueRig(t).front(Config{}).caller("key")
	b := c.ended(c.start(lines(strings.Repeat("a", 2<<20), strings.Repeat("p", 1100<<10), "large")).ID, "completed", 2, 1)
	c.expectOutcomes(b.OutputFileID, "2=pppppppp 3=xxxxxxxx")
	c.expectOutcomes(b.ErrorFileID, "1@1:context_length_exceeded")
	if output := c.download(b.OutputFileID); strings.Count(output, "p") < 1100<<10 || strings.Count(output, "x") < 1<<20 {
		t.Errorf("the output has only %d bytes", len(output))
	}
}

// Runners stop at ever later moments, and their tick is so short that they also take the batch from each other.
func TestABatchEndsOnceWhereverItsRunnersStop(t *testing.T) {
	r := newQueueRig(t)
	f := r.front(Config{})
	f.service.Close() // it still answers requests
	c := f.caller("key")
	prompts := slices.Repeat([]string{"a", "fail"}, 20)
	var answers, failures []string
	for n := 1; n < len(prompts); n += 2 {
		answers, failures = append(answers, fmt.Sprint(n, "=a")), append(failures, fmt.Sprintf("%d@%[1]d:context_length_exceeded", n+1))
	}
	id, life := c.start(lines(prompts...)).ID, time.Millisecond
	c.until(id, "the batch ends", func(b *openai.Batch) bool {
		config := batches.Config{Allowance: f.Allowance(), Tick: life / 32}
		defer batches.Start(f.conn, config).Close()
		defer batches.Start(f.conn, config).Close()
		<-time.After(life)
		life += life / 4
		return b.CompletedAt > 0
	})
	b := c.ended(id, "completed", 20, 20)
	c.expectOutcomes(b.OutputFileID, strings.Join(answers, " "))
	c.expectOutcomes(b.ErrorFileID, strings.Join(failures, " "))
	if ids := c.fileIDs(openai.FileListParams{}); len(ids) != 3 {
		t.Errorf("the files are %v", ids)
	}
}
