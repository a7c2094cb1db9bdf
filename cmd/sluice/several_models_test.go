//go:build integration && linux

package main

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// twoModels are a model with experts and a dense one, and what each answers alone.
type twoModels struct {
	names, paths [2]string
	jobs         []client.Job
	want         [2][]client.Result
}

func newTwoModels(t *testing.T, jobs int) *twoModels {
	dense, _, _ := testmodel.Family(t, "qwen3")
	m := &twoModels{names: [2]string{"moe", "dense"}, paths: [2]string{testmodel.GGUF(t, "moe", "q8_0"), dense}}
	for i, path := range m.paths {
		m.jobs, m.want[i] = undisturbed(t, path, jobs, 24)
	}
	if m.want[0][0].Text == m.want[1][0].Text {
		t.Fatal("the models must differ in their answers")
	}
	return m
}

func (m *twoModels) flag(i int) string { return "--model=" + m.names[i] + "=" + m.paths[i] }

// ask sends all jobs, eight at a time, to both models in a mixed order. Before each it calls before.
func (m *twoModels) ask(t *testing.T, c *client.Client, before func(job int)) {
	var senders sync.WaitGroup
	var answered atomic.Int64
	room := make(chan struct{}, 8)
	for i, job := range m.jobs {
		room <- struct{}{}
		before(i)
		senders.Go(func() {
			defer func() { <-room }()
			which := i * i / 3 % 2
			job.Model = m.names[which]
			result, _ := c.Submit(t.Context(), job) // the result has the error too
			sameAnswer(t, result, m.want[which][i])
			if result.Model == job.Model {
				answered.Add(1)
			}
		})
	}
	senders.Wait()
	if int(answered.Load()) != len(m.jobs) {
		t.Errorf("%d of %d answers name the model that was asked", answered.Load(), len(m.jobs))
	}
}

func TestEachJobIsAnsweredByItsModelWhileWorkersComeAndGo(t *testing.T) {
	m, f := newTwoModels(t, 100), startFleet(t, "")
	orchestrator := f.start(orchestratorRole)
	work := func(stages string, flags ...string) *process {
		p := background(t, command(t, append(flags, "worker", "--nats", f.natsURL, "--memory=512M", "--stage", stages)...))
		p.await("ready")
		return p
	}
	const all = "prefill,decode,postprocess"
	both := work(all, m.flag(0), m.flag(1))
	orchestrator.awaitServing()
	var moe, dense *process
	m.ask(t, f.client, func(job int) {
		switch job {
		case 15:
			dense = work(all, m.flag(1))
		case 30: // for a while, only the dense model has workers
			both.kill()
		case 34:
			moe = work("prefill,postprocess", m.flag(0))
			work("decode", m.flag(1), m.flag(0))
		case 60:
			check(t, dense.cmd.Process.Signal(syscall.SIGTERM))
			dense.exitStatus()
		case 63:
			work("prefill,postprocess", m.flag(1), m.flag(0))
		case 80:
			moe.kill()
		}
	})
}

// serveInLeastMemory starts a server in which the two models are never loaded together.
func (m *twoModels) serveInLeastMemory(t *testing.T) *process {
	refusal := sluice(t, "serve", m.flag(0), m.flag(1), "--memory=1M").stderr
	least := regexp.MustCompile(`need --memory (\d+MiB)`).FindStringSubmatch(refusal)
	if least == nil {
		t.Fatal(refusal)
	}
	server := background(t, command(t, "serve", m.flag(0), m.flag(1), "--memory", least[1], "--log-stats=off"))
	server.awaitServing()
	return server
}

func TestAnOpenStreamKeepsItsModelLoaded(t *testing.T) {
	m := newTwoModels(t, 1)
	server := m.serveInLeastMemory(t)
	c := client.New(connect(t, server.url("nats")), "")
	batch, job := c.NewBatch(), m.jobs[0]
	defer batch.Close()
	job.Model = m.names[1]
	check(t, batch.Add("s", job))
	_, err := batch.Prefill(t.Context(), client.All(), client.Sampling{})
	check(t, err)
	other := make(chan client.Result, 1)
	go func() {
		result, _ := c.Submit(t.Context(), m.jobs[0]) // the result has the error too
		other <- result
	}()
	eventually(t, "the other model's job is bound", func() bool {
		summary, _ := c.Stats(t.Context())
		return summary.Running == 1
	})
	_, err = batch.Decode(t.Context(), client.All(), client.Sampling{MaxTokens: 23})
	check(t, err)
	stream, err := batch.Stream("s")
	if err != nil || !slices.Equal(stream.Tokens, m.want[1][0].Tokens) || len(other) > 0 {
		t.Errorf("the stream has %v (%v), want %v; %d other jobs have ended", stream.Tokens, err, m.want[1][0].Tokens, len(other))
	}
	batch.Close()
	sameAnswer(t, <-other, m.want[0][0])
}

func TestModelsTakeTurnsInTheLeastMemory(t *testing.T) {
	m := newTwoModels(t, 40)
	server := m.serveInLeastMemory(t)
	if strings.Contains(server.wholeLog(), "loaded the model") {
		t.Error("a model was loaded before its first job")
	}
	for i := range m.jobs { // the least memory holds only a short context
		m.jobs[i], m.want[0][i], m.want[1][i] = m.jobs[i%4], m.want[0][i%4], m.want[1][i%4]
		m.jobs[i].ID = ""
	}
	m.ask(t, client.New(connect(t, server.url("nats")), ""), func(int) {})
	server.await("unloaded the model")
	_, series := get(t, server.url("http")+"/metrics", "")
	for _, name := range m.names {
		if !regexp.MustCompile(`sluice_model_request_success_total{model_name="` + name + `"} [1-9]`).MatchString(series) {
			t.Errorf("no series counts the jobs of %s", name)
		}
	}
}

func TestEveryRouteGoesByTheModelsName(t *testing.T) {
	m := newTwoModels(t, 1)
	server := background(t, command(t, "serve", m.flag(0), m.flag(1), "--memory=512M", "--log-stats=off"))
	server.awaitServing()
	call := func(method, path, body string, wantStatus int, want string) {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), method, server.url("http")+path, strings.NewReader(body))
		check(t, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		if response.StatusCode != wantStatus || !regexp.MustCompile(want).Match(text) {
			t.Errorf("%s %s: got %d %s, want %d %s", path, body, response.StatusCode, text, wantStatus, want)
		}
	}
	const hi = `"messages":[{"role":"user","content":"Hi"}],"max_tokens":2`
	for path, rest := range map[string]string{
		"/v1/chat/completions": hi, "/v1/completions": `"prompt":"Hi","stream":true`, "/v1/messages": hi,
		"/v1/responses": `"input":"Hi","max_output_tokens":16`,
	} {
		call("POST", path, `{"model":"dense",`+rest+`}`, 200, `"model":"dense"`)
		call("POST", path, `{`+rest+`}`, 200, `"model":"moe"`)
		call("POST", path, `{"model":"gpt-4",`+rest+`}`, 404, `use one of moe, dense`)
	}
	call("POST", "/tokenize", `{"model":"gpt-4","prompt":"Hi"}`, 404, `model_not_found`)
	call("GET", "/v1/models", "", 200, `"id":"moe".*"id":"dense"`)
	call("GET", "/v1/models/dense", "", 200, `"id":"dense"`)
	call("GET", "/v1/models/gpt-4", "", 404, `model_not_found`)

	var result client.Result
	check(t, json.Unmarshal([]byte(sluice(t, "submit", "--nats", server.url("nats"), "--model-name=dense", "-n2", "--json", "Hi").stdout),
		&result))
	if result.Model != "dense" {
		t.Errorf("submit got %+v", result)
	}
}

func TestMistakesWithSeveralModelsAreNamed(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	for want, flags := range map[string][]string{
		"two models have the name a":      {"--model=a=x", "--model=a=y"},
		"give one another":                {"--model", path, "--model", path},
		"NAME=MODEL":                      {"--model=a="},
		"--layers is for one model":       {"--model=x", "--model=y", "--layers=1/2"},
		"--expert-trace is for one model": {"--model=x", "--model=y", "--expert-trace=t"},
		"at most 16":                      strings.Fields(strings.Repeat("--model=x ", 17)),
	} {
		if got := sluice(t, append(flags, "serve")...); got.status == 0 || !strings.Contains(got.stderr, want) {
			t.Errorf("%v: got %d %s, want %q", flags, got.status, got.stderr, want)
		}
	}
}
