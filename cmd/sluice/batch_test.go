package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/testmodel"
)

const verdictSchema = `{"type": "object", "required": ["verdict", "score"],
	"properties": {"verdict": {"enum": ["=très bien"]}, "score": {"enum": [-2]}}}`

func (o outcome) lastLine() string {
	lines := strings.Split(strings.TrimSpace(o.stderr), "\n")
	return lines[len(lines)-1]
}

func (o outcome) expectEnd(t *testing.T, status int, words string) {
	t.Helper()
	if o.status != status || !strings.Contains(o.lastLine(), words) {
		t.Fatalf("exit status %d, want %d and %q in the last line of\n%s", o.status, status, words, o.stderr)
	}
}

func expectFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Fatalf("got %v and\n%.2000s\nwant\n%.2000s", err, got, want)
	}
}

// The model's weights are random, so only the schema can have made the answers.
func TestRunGivesATableBackWithItsAnswers(t *testing.T) {
	t.Parallel()
	reviews := writeFile(t, "reviews.csv", "ID;Text\r\n1;\"two\r\nlines\"\r\n2;\r\n3;good\r\n")
	output := filepath.Join(t.TempDir(), "verdicts.csv")
	run := []string{"run", "--model", testmodel.GGUF(t, "moe", "q8_0"), "--schema", writeFile(t, "verdict.json", verdictSchema)}
	table := append(run[:len(run):len(run)], "--jobs", reviews, "--template", "Classify: {text}", "--output", output)
	sluice(t, table...).expectEnd(t, exitFailed, "(0 reused, 2 new, 1 failed)")
	check(t, os.WriteFile(reviews, []byte("ID;Text\n1;\"two\nlines\"\n2;mended\n3;good\n"), 0o600))
	sluice(t, table...).expectEnd(t, 0, "reused=2 new=1 failed=0")
	expectFile(t, output, "\ufeffID;Text;verdict;score;error\n1;\"two\nlines\";'=très bien;-2;\n2;mended;'=très bien;-2;\n3;good;'=très bien;-2;\n")

	sluice(t, append(run, "-n", "3", "--log-stats", "off", "Hi")...).expectEnd(t, exitFailed, "cut off after 3 tokens")
}

// numberedTable has the numbers 0 to n-1 in its column a, and n more in b. want is what echoing a column gives.
func numberedTable(t *testing.T, n int) (path string, want func(column string) string) {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "%d,%d\n", i, n+i)
	}
	return writeFile(t, "numbers.csv", "a,b\n"+text.String()), func(column string) string {
		rows := "\ufeffa,b,answer,error\n"
		for i := range n {
			rows += fmt.Sprintf("%d,%d,%d,\n", i, n+i, i+n*strings.Index("ab", column))
		}
		return rows
	}
}

func TestAQueuedTableIsReusedUntilItsPromptIsEdited(t *testing.T) {
	t.Parallel()
	p := startEchoPipeline(t, 20, 20, nil)
	table, want := numberedTable(t, 10)
	namesake, _ := numberedTable(t, 3)
	submit := func(path, column string) outcome {
		return sluice(t, "submit", "--nats", p.url("nats"), "--queue", "--jobs", path, "--template", "{"+column+"}", "--output", path+".csv")
	}
	first := submit(table, "a")
	first.expectEnd(t, 0, "reused=0 new=10 failed=0")
	if !strings.Contains(first.stderr, "batch=numbers.csv-") {
		t.Errorf("the log does not name the batch:\n%s", first.stderr)
	}
	submit(namesake, "b").expectEnd(t, 0, "reused=0 new=3 failed=0")
	submit(table, "a").expectEnd(t, 0, "reused=10 new=0 failed=0")
	expectFile(t, table+".csv", want("a"))
	submit(table, "b").expectEnd(t, 0, "reused=0 new=10 failed=0")
	expectFile(t, table+".csv", want("b"))
}

func TestCancellingABatchStopsItsSubmitter(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"cancel", "forget"} {
		t.Run(action, func(t *testing.T) {
			t.Parallel()
			stopWhileSending(t, action)
		})
	}
}

func stopWhileSending(t *testing.T, action string) {
	const jobs = 200
	release := make(chan struct{})
	defer close(release)
	p := startEchoPipeline(t, jobs, 0, release, "--queue-storage", "1M") // which has room for a few of them
	var lines strings.Builder
	for i := range jobs {
		fmt.Fprintf(&lines, `{"prompt": "%d", "metadata": "%s"}`+"\n", i, strings.Repeat("x", 16_000))
	}
	nats := "--nats=" + p.url("nats")
	submit := background(t, command(t, "submit", nats, "--queue", "--batch", "night", "--jobs", writeFile(t, "jobs.jsonl", lines.String())))
	submit.await("the queue is full; the other jobs are sent as it empties")
	if got := sluice(t, "queue", action, nats, "night"); got.status != 0 {
		t.Fatalf("got %+v", got)
	}
	outcome{status: submit.exitStatus(), stderr: submit.wholeLog()}.expectEnd(t, exitFailed, "was cancelled while its jobs were being sent")
	status, err := client.New(connect(t, p.url("nats")), "").BatchStatus(t.Context(), "night")
	if err != nil && !errors.Is(err, client.ErrUnknownBatch) || status.Waiting+status.Answered != 0 || p.runs[jobs-1].Load() != 0 {
		t.Errorf("got %+v and %v", status, err)
	}
}
