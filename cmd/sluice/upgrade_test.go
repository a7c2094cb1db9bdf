package main

import (
	"archive/zip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/wire"
)

// lastRelease has the examples of the last release, and what it stored. Its README says how they were made.
const lastRelease = "./testdata/8bbda39/"

// oldHome is a copy of what the last release stored.
type oldHome struct {
	t   *testing.T
	dir string
}

func unpackOldHome(t *testing.T) oldHome {
	archive, err := zip.OpenReader(lastRelease + "stored.zip")
	check(t, err)
	defer archive.Close()
	dir := t.TempDir()
	check(t, os.CopyFS(dir, archive))
	return oldHome{t, dir}
}

// command runs in the home, with its settings file. That names a model of which only the conversion is at hand.
func (h oldHome) command(args ...string) *exec.Cmd {
	cmd := command(h.t, args...)
	cmd.Dir = h.dir
	cmd.Env = append(cmd.Env, "SLUICE_CONFIG=sluice.yaml", "SLUICE_CACHE_DIR=cache", "SLUICE_DATA_DIR=data")
	return cmd
}

func (h oldHome) run(args ...string) outcome { return finish(h.t, h.command(args...), "") }

func (h oldHome) read(name string) string {
	data, err := os.ReadFile(filepath.Join(h.dir, name))
	check(h.t, err)
	return string(data)
}

func (h oldHome) results(name string) []client.Result {
	results := outcome{stdout: h.read(name)}.results(h.t, 0)
	if len(results) == 0 {
		h.t.Fatalf("%s has no results", name)
	}
	return results
}

func decodeLines(t *testing.T, lines string) (values []any) {
	for line := range strings.Lines(lines) {
		var value any
		check(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}

// expectAllOf checks that JSON lines have all that the last release printed. They may have further fields.
func expectAllOf(t *testing.T, old, got string) {
	t.Helper()
	skipNewFields := cmp.FilterPath(func(path cmp.Path) bool {
		_, isField := path.Last().(cmp.MapIndex)
		oldValue, _ := path.Last().Values()
		return isField && !oldValue.IsValid()
	}, cmp.Ignore())
	if diff := cmp.Diff(decodeLines(t, old), decodeLines(t, got), skipNewFields, cmpopts.EquateApprox(1e-12, 0)); diff != "" {
		t.Errorf("-the last release +now:\n%s", diff)
	}
}

// awaitStored returns what sluice.result has for an id, once that is not pending.
func awaitStored(t *testing.T, conn *nats.Conn, id string) (result client.Result) {
	t.Helper()
	eventually(t, id+" has a result", func() bool {
		reply, err := conn.Request("sluice.result", fmt.Appendf(nil, `{"id": %q}`, id), patience)
		check(t, err)
		var status wire.Status
		check(t, json.Unmarshal(reply.Data, &status))
		if status.Status == wire.StatusNotFound {
			t.Fatalf("%s is lost", id)
		}
		result = client.Result{}
		check(t, json.Unmarshal(reply.Data, &result))
		return result.Queue != nil
	})
	return result
}

func TestTheLastReleasesQueueGoesOn(t *testing.T) {
	t.Parallel()
	home := unpackOldHome(t)
	server := background(t, home.command("serve", "--pipeline", "pipeline.yaml"))
	server.awaitServing()
	conn := connect(t, server.url("nats"))

	for _, want := range home.results("waiting-results.jsonl") {
		got := awaitStored(t, conn, want.ID)
		if !slices.Equal(got.Tokens, want.Tokens) || got.Text != want.Text || got.Model != want.Model {
			t.Errorf("the waiting job %s gave %+v, want the tokens %v of %s", want.ID, got, want.Tokens, want.Model)
		}
	}

	for _, want := range home.results("failed-results.jsonl") {
		got := awaitStored(t, conn, want.ID)
		// submit, which printed the failed one, puts the file's line before the message.
		if got.Error == nil || got.Error.Code != want.Error.Code ||
			got.Error.Message != strings.TrimPrefix(want.Error.Message, "line 1: ") {
			t.Errorf("%s has the error %+v, want %+v", want.ID, got.Error, want.Error)
		}
	}

	// The same file collects the stored results. A job that ran again would have other times and another sequence.
	collected := home.run("submit", "--nats", server.url("nats"), "--queue", "--jobs", "finished.jsonl")
	expectAllOf(t, home.read("finished-results.jsonl"), collected.succeeded(t))

	large := awaitStored(t, conn, "large")
	if large.Ref == nil {
		t.Fatal("the large result has no reference")
	}
	large, err := client.New(conn, "").Resolve(t.Context(), large)
	check(t, err)
	hash := sha256.New()
	for _, entry := range large.Logprobs {
		fmt.Fprintln(hash, entry.Token)
		for _, alternative := range entry.Top {
			fmt.Fprintln(hash, alternative.Token)
		}
	}
	if fmt.Sprintf("%x\n", hash.Sum(nil)) != home.read("large.sha256") {
		t.Errorf("the large result's %d log-probabilities are not those that were stored", len(large.Logprobs))
	}
}

func TestTheLastReleasesModelPackAndProfileAreUsed(t *testing.T) {
	t.Parallel()
	home := unpackOldHome(t)
	run := home.run("run", "--jobs", "waiting.jsonl", "--expert-cache", "50%", "--prefetch", "all", "--log-format", "text")
	got, want := run.results(t, 0), home.results("waiting-results.jsonl")
	if !slices.EqualFunc(got, want, func(a, b client.Result) bool { return slices.Equal(a.Tokens, b.Tokens) }) {
		t.Errorf("the results are %+v, want the tokens of %+v", got, want)
	}
	const ofMaxTokens = `level=WARN msg="some answers were cut off`
	if !strings.Contains(run.stderr, "experts.pack") || strings.Count(run.stderr, "level=WARN") > strings.Count(run.stderr, ofMaxTokens) {
		t.Errorf("the log should name the pack, and ignore no file:\n%s", run.stderr)
	}
	if !slices.ContainsFunc(got, func(r client.Result) bool {
		prediction := r.Stats.Experts.Prediction
		return prediction != nil && prediction.Source == "classifier"
	}) {
		t.Error("no job's experts were predicted by the classifier")
	}

	packed := home.run("experts", "pack")
	if strings.Contains(packed.stderr, "model's order") {
		t.Errorf("a new pack is not ordered by the stored clusters:\n%s", packed.stderr)
	}
	packed.succeeded(t)
}

func TestTheLastReleasesUseCountsAreReadWhole(t *testing.T) {
	t.Parallel()
	const path = "cache/experts/465ebf89+7f93d911ef542e74/profile.json"
	home := unpackOldHome(t)
	var stored struct {
		Data struct {
			Tokens float64
			Uses   []float64
		}
	}
	check(t, json.Unmarshal([]byte(home.read(path)), &stored))
	counts, err := profile.LoadCounts(filepath.Join(home.dir, path),
		profile.Model{Fingerprint: filepath.Base(filepath.Dir(path)), Keys: 3 * 8})
	check(t, err)
	if counts.Tokens == 0 || counts.Tokens != stored.Data.Tokens || !slices.Equal(counts.Uses, stored.Data.Uses) {
		t.Errorf("read %+v of %+v", counts, stored.Data)
	}
}

func TestTheLastReleasesTraceIsReadWhole(t *testing.T) {
	t.Parallel()
	home := unpackOldHome(t)
	simulated := home.run("experts", "simulate", "trace.jsonl", "--fractions", "0.5", "--policies", "lru,optimal", "--json")
	expectAllOf(t, home.read("simulated.jsonl"), simulated.succeeded(t))
	calibrated := home.run("experts", "calibrate", "--trace", "trace.jsonl")
	if !strings.Contains(calibrated.succeeded(t), "from 4 jobs") {
		t.Errorf("calibrate printed %+v", calibrated)
	}
}

func TestTheLastReleasesProgramsBuild(t *testing.T) {
	t.Parallel()
	args := []string{"build"}
	for _, folder := range []string{"docs", "examples/dropmiddle", "examples/jobs", "examples/shout"} {
		args = append(args, lastRelease+folder)
	}
	printed, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	if err != nil {
		t.Errorf("%v\n%s", err, printed)
	}
}
