//go:build integration && linux

package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/metrics"
)

// orchestratorRole is the role of a member that runs no stage. Any other role is a list of stages, and maybe flags.
const orchestratorRole = "orchestrator"

// fleet is a pipeline of separate processes on the tiny MoE model.
type fleet struct {
	t             testing.TB
	model, shmDir string
	natsURL       string
	client        *client.Client
	members       []*member
	started       int
}

type member struct {
	*process
	role, replica string
	goroutines    int // when it had just started
}

// startFleet starts one process for each role, on the NATS at natsURL or else on a new one.
func startFleet(t testing.TB, natsURL string, roles ...string) *fleet {
	if natsURL == "" {
		server, err := broker.Start(broker.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()})
		check(t, err)
		t.Cleanup(server.Close)
		natsURL = server.URL()
	}
	f := &fleet{t: t, model: testmodel.GGUF(t, "moe", "q8_0"), shmDir: t.TempDir(), natsURL: natsURL}
	for _, role := range roles {
		f.members = append(f.members, f.start(role))
	}
	f.client = client.New(connect(t, natsURL), "")
	f.awaitMembers()
	return f
}

func (f *fleet) start(role string) *member {
	f.started++
	m := &member{role: role, replica: fmt.Sprint("replica-", f.started)}
	args := []string{"orchestrator", "--log-stats", "off", "--max-attempts", "20"}
	if role != orchestratorRole {
		args = append([]string{"worker", "--model", f.model, "--replica", m.replica, "--shm-dir", f.shmDir,
			"--health-listen", "127.0.0.1:0", "--memory", "512M", "--max-batch", "8", "--stage"}, strings.Fields(role)...)
	}
	cmd := command(f.t, append(args, "--nats", f.natsURL)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	m.process = background(f.t, cmd)
	m.await("ready")
	m.goroutines = m.countGoroutines()
	return m
}

func (m *member) countGoroutines() int {
	_, series := get(m.t, m.url("http")+"/metrics", "")
	n, err := strconv.Atoi(regexp.MustCompile(`(?m)^go_goroutines (\d+)`).FindStringSubmatch(series)[1])
	check(m.t, err)
	return n
}

func (m *member) signal(signal syscall.Signal) { check(m.t, m.cmd.Process.Signal(signal)) }

// summary is empty while no orchestrator answers.
func (f *fleet) summary() metrics.Summary {
	ctx, cancel := context.WithTimeout(f.t.Context(), 5*time.Second)
	defer cancel()
	summary, _ := f.client.Stats(ctx)
	return summary
}

// awaitMembers returns when every orchestrator serves, and every worker is known.
func (f *fleet) awaitMembers() {
	f.t.Helper()
	for _, m := range f.members {
		m.awaitServing()
		eventually(f.t, m.replica+" is listed", func() bool {
			return m.role == orchestratorRole ||
				slices.ContainsFunc(f.summary().Workers, func(w metrics.Worker) bool { return w.Replica == m.replica })
		})
	}
}

// awaitNothingLeft demands that no job, KV page, segment or goroutine outlives the work.
func (f *fleet) awaitNothingLeft() {
	f.t.Helper()
	f.awaitMembers()
	eventually(f.t, "no job and no KV is left", func() bool {
		s := f.summary()
		return len(s.Workers) > 0 && s.Running+s.Waiting == 0 && !slices.ContainsFunc(s.Workers, func(w metrics.Worker) bool {
			return w.Running > 0 || w.Engine != nil && (w.Engine.Sequences > 0 || w.Engine.KVBytes > 0)
		})
	})
	eventually(f.t, "no segment is left", func() bool {
		entries, err := os.ReadDir(f.shmDir)
		return err == nil && len(entries) == 0
	})
	for _, m := range f.members {
		// The queue's subscriptions and the readers of experts may start after "ready".
		const lateStarters = 10
		eventually(f.t, m.role+" has no goroutine left", func() bool { return m.countGoroutines() <= m.goroutines+lateStarters })
	}
}

// undisturbed makes n different jobs, and returns them with what one process answers.
func undisturbed(t testing.TB, model string, n, maxTokens int) (jobs []client.Job, want []client.Result) {
	var lines strings.Builder
	for i := range n {
		line := fmt.Sprintf(`{"id":"job-%d","prompt":"%s",`+
			`"seed":%d,"max_tokens":%d,"ignore_eos":true,"logprobs":1,"date":"2025-01-02","presence_penalty":0.5}`,
			i, strings.Repeat("Why is it so? ", 1+i%12), i, maxTokens)
		job, err := parse.Job([]byte(line))
		check(t, err)
		jobs = append(jobs, job)
		fmt.Fprintln(&lines, line)
	}
	return jobs, finish(t, command(t, "run", "--model", model, "--jobs", "-"), lines.String()).results(t, 0)
}

func sameAnswer(t testing.TB, got, want client.Result) {
	t.Helper()
	sameLogprob := func(a, b client.Logprob) bool { return a.Token == b.Token && a.Logprob == b.Logprob }
	sameUsage := func(a, b *client.Usage) bool { // how much was cached depends on what ran before
		return a.PromptTokens == b.PromptTokens && a.CompletionTokens == b.CompletionTokens && a.CachedTokens <= a.PromptTokens
	}
	if got.Error != nil || got.Text != want.Text || !slices.Equal(got.Tokens, want.Tokens) || !sameUsage(got.Usage, want.Usage) ||
		!slices.EqualFunc(got.Logprobs, want.Logprobs, sameLogprob) || got.FinishReason != want.FinishReason || got.Lossy != nil {
		t.Errorf("%s: got %d tokens, %d log-probabilities, error %v and text %.60q; want %d tokens and text %.60q",
			want.ID, len(got.Tokens), len(got.Logprobs), got.Err(), got.Text, len(want.Tokens), want.Text)
	}
}
