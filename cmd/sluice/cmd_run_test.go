package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire"
)

func writeFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestRunStreamsWhatItWouldReport(t *testing.T) {
	t.Parallel()
	want := testmodel.Expected(t, "moe")
	args := []string{"run", "--model", testmodel.Dir(t, "moe"), "--quant", "bf16", "--temperature", "0", "--ignore-eos", "-n",
		fmt.Sprint(len(want.Greedy))}
	result := finish(t, command(t, append(args, "--json")...), want.Message+"\r\n").results(t, 0)[0]
	if !slices.Equal(result.Tokens, want.Greedy) {
		t.Errorf("got %v, and transformers %v", result.Tokens, want.Greedy)
	}
	streamed := sluice(t, append(args, want.Message)...)
	if streamed.status != 0 || streamed.stdout != result.Text+"\n" || !strings.Contains(streamed.stderr, "Where the time went") {
		t.Errorf("got %+v, want text %q and tables", streamed, result.Text)
	}
}

func TestTokenize(t *testing.T) {
	t.Parallel()
	want := testmodel.Expected(t, "dense")
	var got []int32
	check(t, json.Unmarshal([]byte(sluice(t, "tokenize", "--model", testmodel.GGUF(t, "dense", "bf16"), want.Prompt).stdout), &got))
	if !slices.Equal(got, want.Tokens) {
		t.Errorf("got %v, and transformers %v", got, want.Tokens)
	}
}

func TestFlagsBeatVariablesWhichBeatTheConfigFile(t *testing.T) {
	t.Parallel()
	config := fmt.Sprintf("\ufeff# for all commands\r\nmodel: %q\r\nseed: 1\r\nmax_tokens: 1\r\ndate: 2020-01-02\r\n"+
		"ignore-eos: true\r\nstop: [never, said]\r\nresult-ttl: 1d\r\nthreads:\r\n", testmodel.GGUF(t, "moe", "q8_0"))
	cmd := command(t, "run", "--json", "--seed", "3", "Hi")
	cmd.Env = append(cmd.Env, "SLUICE_CONFIG="+writeFile(t, "sluice.yaml", config), "SLUICE_SEED=2", "SLUICE_MAX_TOKENS=4")
	if got := finish(t, cmd, "").results(t, 0)[0]; *got.Seed != 3 || len(got.Tokens) != 4 || got.Date != "2020-01-02" {
		t.Errorf("got seed %d, %d tokens and date %s", *got.Seed, len(got.Tokens), got.Date)
	}
}

func TestATildeIsTheHomeFolder(t *testing.T) {
	t.Parallel()
	config := writeFile(t, "sluice.yaml", "cache-dir: ~/cache")
	home := filepath.Dir(config)
	cmd := command(t, "convert", testmodel.Dir(t, "moe"), "--config=~/sluice.yaml")
	cmd.Env = append(cmd.Env, "HOME="+home, "USERPROFILE="+home, "SLUICE_CACHE_DIR=")
	if got := finish(t, cmd, ""); !strings.HasPrefix(got.stdout, filepath.Join(home, "cache", "models")) {
		t.Errorf("got %+v", got)
	}
}

// badJobs are each refused with a code and a message that names the cause. The model's context is 256.
func badJobs() []struct{ body, code, cause string } {
	return []struct{ body, code, cause string }{
		{`{"prompt": "Hi"`, "invalid_job", "bad JSON"},
		{`{"prompt":"Hi","max_tokens":"8"}`, "invalid_job", "max_tokens must be a whole number"},
		{`{"prompt":"Hi","top_p":1.5}`, "invalid_job", "top_p"},
		{`{"prompt":"Hi","temprature":1}`, "invalid_job", `"temperature"`},
		{`{"prompt":""}`, "invalid_job", "empty"},
		{`{"prompt":[5,389]}`, "invalid_job", "prompt[1] is 389"},
		{`{"prompt":"` + strings.Repeat("x ", 300) + `"}`, "context_exceeded", "256"},
		{`{"prompt":"` + strings.Repeat("x", wire.MaxJobBytes) + `"}`, "context_exceeded", "limit"},
	}
}

const goodJob = `{"prompt":"Hi é","max_tokens":3,"seed":1,"ignore_eos":true}`

func TestBadLinesOfAJobsFileSpoilOnlyThemselves(t *testing.T) {
	t.Parallel()
	var text strings.Builder
	for _, bad := range badJobs() {
		fmt.Fprintf(&text, "%s\r\n\r\n%s\r\n", bad.body, goodJob)
	}
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text.String())
	check(t, err)
	results := sluice(t, "run", "--model", testmodel.GGUF(t, "moe", "q8_0"), "--context", "256", "--jobs",
		writeFile(t, "jobs.jsonl", wide)).results(t, 1)
	if len(results) != 2*len(badJobs()) {
		t.Fatalf("got %d results", len(results))
	}
	for i, bad := range badJobs() {
		refusal, next := results[2*i].Error, results[2*i+1]
		if refusal == nil || refusal.Code != bad.code || !strings.Contains(refusal.Message, bad.cause) ||
			!strings.HasPrefix(refusal.Message, fmt.Sprintf("line %d: ", 3*i+1)) {
			t.Errorf("%.50s: got %v", bad.body, refusal)
		}
		if len(next.Tokens) != 3 || !slices.Equal(next.Tokens, results[1].Tokens) {
			t.Errorf("the job after %.50s gave %+v", bad.body, next)
		}
	}
}

func TestMistakesGetOneLineThatNamesTheCause(t *testing.T) {
	t.Parallel()
	model := testmodel.GGUF(t, "moe", "q8_0")
	data, err := os.ReadFile(model)
	check(t, err)
	file, err := checksum.Open(model, checksum.Reconvert)
	check(t, err)
	check(t, file.Close())
	whole := string(data[:file.ContentBytes()]) // as other tools write it, with no checksums
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "gated") {
			w.Header().Set("X-Error-Code", "GatedRepo")
			w.WriteHeader(http.StatusForbidden)
			return
		}
		w.Header().Set("X-Error-Code", "RepoNotFound")
		w.WriteHeader(http.StatusNotFound)
	}))
	defer hub.Close()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	table := writeFile(t, "table.csv", "prompt\nHi\n")

	for _, c := range []struct {
		args   []string
		status int
		cause  string
	}{
		{[]string{"rnu"}, 2, "unknown command"},
		{[]string{"run", "--treads", "2"}, 2, `"--threads"`},
		{[]string{"run", "--system", "caf\xe9", "Hi"}, 2, "UTF-8"},
		{[]string{"run", "--reasoning-effort", "off", "Hi"}, 2, "reasoning_effort"},
		{[]string{"run", "--reasoning-effort", "none", "--raw", "Hi"}, 2, "--reasoning-effort needs the chat template"},
		{[]string{"run", "--top-p", "2", "Hi"}, 2, "top_p"},
		{[]string{"run", "--memory", "lots", "Hi"}, 2, "--memory"},
		{[]string{"run", "--jobs", "absent.jsonl"}, 2, "absent.jsonl"},
		{[]string{"run", "--jobs", "-", "Hi"}, 2, "not both"},
		{[]string{"run", "--output", "out.csv", "Hi"}, 2, "--output needs --jobs"},
		{[]string{"submit", "--queue", "Hi"}, 2, "--queue needs --jobs"},
		{[]string{"run", "--jobs", table, "--output", table}, 2, "the jobs file itself"},
		{[]string{"run", "--jobs", table, "--output", "out.csv", "--brief"}, 2, "JSON Lines"},
		{[]string{"run", "--jobs", table, "--output", "out.xls"}, 2, ".xlsx"},
		{[]string{"run", "--jobs", table, "--output", "absent/out.csv"}, 1, "cannot write in absent"},
		{[]string{"run", "--jobs", table, "--output", model}, 1, "does not hold results"},
		{[]string{"run", "--schema", table, "Hi"}, 2, "line 1 is not JSON"},
		{[]string{"run", "--config", writeFile(t, "a.yaml", "max_bacth: 2")}, 2, `"max-batch"`},
		{[]string{"run", "--config", writeFile(t, "b.yaml", "\nmax-batch: -2")}, 2, "line 2"},
		{[]string{"run", "--config", writeFile(t, "c.yaml", "a: [")}, 2, "not YAML"},
		{[]string{"worker", "--stage", "speak", "--nats", taken.Addr().String()}, 2, "prefill, decode, postprocess"},
		{[]string{"run"}, 1, "empty"},
		{[]string{"run", "--jobs", "-"}, 1, "no job"},
		{[]string{"run", "Hi", "--model", "absent.gguf"}, 1, "absent.gguf"},
		{[]string{"run", "Hi", "--model", writeFile(t, "a.gguf", whole[:len(whole)/2])}, 1, "cut off"},
		{[]string{"run", "Hi", "--model", writeFile(t, "b.gguf", whole[:8]+strings.Repeat("\x7f", 16)+whole[24:])}, 1, "corrupt"},
		{[]string{"run", "Hi", "--model", writeFile(t, "c.gguf", "<html>"+whole)}, 1, "not a GGUF"},
		{[]string{"run", "Hi", "--model", writeFile(t, "d.gguf", strings.ReplaceAll(whole, "granitemoe", "unheard-of"))}, 1,
			"unheard-of"},
		{[]string{"run", "Hi", "--model", "org/gated"}, 1, "HF_TOKEN"},
		{[]string{"run", "Hi", "--model", "org/missing"}, 1, "org/missing"},
		{[]string{"run", "Hi", "--model", model, "--memory", "1M"}, 1, "--memory"},
		{[]string{"run", "--model", model, "--memory", "100M", "--jobs",
			writeFile(t, "large.txt", strings.Repeat("x", 8<<20))}, 1, "that the input takes"},
		{[]string{"serve", "--model", model, "--listen", taken.Addr().String()}, 1, "--listen"},
		{[]string{"serve", "--model", model, "--nats-listen", taken.Addr().String()}, 1, "--nats-listen"},
		{[]string{"orchestrator", "--listen", "0.0.0.0:0"}, 1, "--token"},
		{[]string{"orchestrator", "--nats-listen", "0.0.0.0:0"}, 1, "--nats-token"},
	} {
		cmd := command(t, c.args...)
		cmd.Env = append(cmd.Env, "HF_HUB_OFFLINE=", "HF_ENDPOINT="+hub.URL, "SLUICE_LOG_LEVEL=error", "SLUICE_LOG_STATS=off")
		got := finish(t, cmd, "")
		if got.status != c.status || got.stdout != "" || strings.Count(got.stderr, "\n") != 1 ||
			!strings.Contains(got.stderr, c.cause) {
			t.Errorf("%v: got %+v, want status %d and %q", c.args, got, c.status, c.cause)
		}
	}
}
