package main

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/cmd/sluice/internal/inspect"
	"github.com/sluice/sluice/cmd/sluice/internal/modelcache"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// fourLayers writes a model whose experts outweigh the samples of its fingerprint, in a folder of its own.
func fourLayers(t *testing.T) (path string) {
	m := testmodel.Small(gguf.Q8_0)
	m.Layers, m.FeedForward = 4, 1024
	path = filepath.Join(t.TempDir(), "m-Q8_0.gguf")
	check(t, m.Write(t.Context(), path, progress.Reporter{}))
	return path
}

func (c caches) parts() (parts []modelcache.Entry) {
	for _, m := range c.list().Models {
		parts = append(parts, slices.DeleteFunc(m.Entries, func(e modelcache.Entry) bool { return e.Kind != modelcache.Part })...)
	}
	return parts
}

func (c caches) expectLayers(want string) {
	c.t.Helper()
	if parts := c.parts(); len(parts) != 1 || parts[0].Layers != want {
		c.t.Errorf("the cache has %+v, want layers %s", parts, want)
	}
}

func TestPartialPartsGiveTheWholeFilesTokens(t *testing.T) {
	t.Parallel()
	const job = `{"prompt":"Why is the sky blue?","max_tokens":12,"seed":1,"logprobs":2,"ignore_eos":true}`
	path := fourLayers(t)
	server := hubtest.Start(t, os.DirFS(filepath.Dir(path)), hubtest.ForbidWeights(t))
	shared := caches{t, t.TempDir(), t.TempDir(), server.URL}
	front := background(t, command(t, "orchestrator"))
	url := front.url("nats")
	start := func(model string, flags ...string) *process {
		return background(t, shared.command(append([]string{"worker", "--model", model, "--nats", url, "--threads", "1",
			"--expert-cache", "2MiB", "--prefix-cache", "off", "--health-listen", "127.0.0.1:0", "--shm-dir", t.TempDir()}, flags...)...))
	}
	whole := start(path, "--stage", "prefill,decode,postprocess")
	front.awaitServing()
	conn := connect(t, url)
	want := request(t, conn, job)
	check(t, want.Err())
	whole.kill()
	expectSameAnswer := func() {
		t.Helper()
		got := request(t, conn, job)
		got.ID, got.Stats = want.ID, want.Stats
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}

	tooSmall := start(hubtest.Repo, "--layers", "0-1", "--memory", "1MiB")
	if tooSmall.exitStatus() != exitFailed {
		t.Error(tooSmall.wholeLog())
	}
	shared.expectLayers("")

	pack := shared.must("experts", "pack", hubtest.Repo, "--layers", "1-2")
	leader, middle := start(hubtest.Repo, "--layers", "0-1"), start(hubtest.Repo, "--layers", "2")
	if from := leader.await("offloading experts")["from"]; from == pack {
		t.Error("the leader reads a pack that lacks one of its layers")
	}
	if from := middle.await("offloading experts")["from"]; from != pack {
		t.Errorf("a part reads %v, and not the pack of its layers", from)
	}
	last := start(path, "--layers", "3")
	last.awaitServing()
	expectSameAnswer()
	shared.expectLayers("0-2")
	shared.run("models", "rm", hubtest.Repo, "--yes").expectSaying(t, exitFailed, "another process")

	last.kill()
	start(hubtest.Repo, "--layers", "3").awaitServing() // which writes to the file from which the others read their experts
	expectSameAnswer()
	shared.expectLayers("0-3")
}

func TestAPartIsPulledListedCheckedAndRemoved(t *testing.T) {
	path := fourLayers(t)
	c := newCaches(t, os.DirFS(filepath.Dir(path)))
	c.run("pull", hubtest.Repo, "--layers", "3-4").expectSaying(t, exitFailed, "its layers are 0-3")
	partial := c.must("pull", hubtest.Repo, "--layers", "2/2")
	c.run("models", "list").expectSaying(t, 0, "part of download, layers 2-3")
	whole, err := os.Stat(path)
	check(t, err)
	if share := float64(c.parts()[0].Bytes) / float64(whole.Size()); share < 0.45 || share > 0.65 {
		t.Errorf("half of the layers take %.2f of the file", share)
	}
	c.run("run", "--model", partial, "Hi").expectSaying(t, exitFailed, "holds only some layers")

	packOfPart, packOfWhole := c.must("experts", "pack", hubtest.Repo, "--layers", "2/2"), c.must("experts", "pack", path)
	if sizes := sizesBelow(t, c.own); sizes[packOfPart] > sizes[packOfWhole]*51/100 {
		t.Errorf("the pack of half the layers has %d of %d bytes", sizes[packOfPart], sizes[packOfWhole])
	}
	c.list().expect(t, map[string]string{hubtest.Repo + ":Q8_0": "part, pack"})
	c.run("models", "verify").expectSaying(t, 0, "2 ok")
	content, err := os.ReadFile(partial)
	check(t, err)
	content[len(content)*3/4] ^= 1
	check(t, os.WriteFile(partial, content, 0o644))
	c.run("models", "verify").expectSaying(t, exitFailed, "DAMAGED", "sluice pull "+hubtest.Repo+":Q8_0 --layers")
	c.must("pull", hubtest.Repo+":Q8_0", "--layers", "2-3")
	c.run("models", "verify", partial).expectSaying(t, 0, "1 ok")

	c.must("models", "rm", hubtest.Repo, "--yes")
	if left := sizesBelow(t, c.own); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestInspectCountsTheDownloadOfAPart(t *testing.T) {
	c := newCaches(t, os.DirFS(filepath.Dir(fourLayers(t))))
	toDownload := func(layers string) int64 {
		var d inspect.Description
		check(t, json.Unmarshal([]byte(c.must("inspect", hubtest.Repo, "--layers", layers, "--json")), &d))
		return d.DownloadBytes
	}
	promised := toDownload("2-3")
	c.must("pull", hubtest.Repo, "--layers", "2-3")
	if fetched := c.parts()[0].Bytes; promised > fetched || promised < fetched*8/10 { // which has the header and the samples too
		t.Errorf("%d bytes were to be downloaded, and %d were", promised, fetched)
	}
	if present, half := toDownload("2-3"), toDownload("1-2"); present != 0 || half < promised*4/10 || half > promised*6/10 {
		t.Errorf("of %d bytes for two layers, %d are missing with both present, and %d with one", promised, present, half)
	}
}

func TestAPullRefusesAutoBeforeItAsksTheHub(t *testing.T) {
	c := newCaches(t, os.DirFS(t.TempDir()))
	c.run("pull", hubtest.Repo, "--layers", "auto").expectSaying(t, exitWrongCall, "give a range")
}

func TestAPartOfACheckpointIsListedAndRemoved(t *testing.T) {
	c := newCaches(t, os.DirFS(testmodel.Dir(t, "dense")))
	c.must("pull", hubtest.Repo, "--layers", "1/2")
	c.list().expect(t, map[string]string{hubtest.Repo: "partial, part, part q8_0"})
	c.run("models", "list").expectSaying(t, 0, "settings", "part of conversion q8_0, layers 0")
	c.run("models", "verify").expectSaying(t, 0, "2 ok")
	c.must("models", "rm", hubtest.Repo, "--only", "part", "--yes")
	c.list().expect(t, map[string]string{hubtest.Repo: "partial"})
}

func TestAPullOfAPartOutlivesAKillAtAnyRequest(t *testing.T) {
	t.Parallel()
	path := fourLayers(t)
	var requestsLeft atomic.Int64
	reached := make(chan struct{}, 1)
	server := hubtest.Start(t, os.DirFS(filepath.Dir(path)), func(_ http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/resolve/") || requestsLeft.Add(-1) != 0 {
			return false
		}
		reached <- struct{}{}
		<-r.Context().Done()
		return true
	})
	c := caches{t, t.TempDir(), t.TempDir(), server.URL}
	for _, requests := range []int64{1, 2, 2, 9} { // from before the first block into the samples
		requestsLeft.Store(requests)
		pull := background(t, c.command("pull", hubtest.Repo, "--layers", "1"))
		<-reached
		pull.kill()
		c.run("models", "verify").expectSaying(t, 0, "0 damaged")
	}
	c.must("pull", hubtest.Repo, "--layers", "1")
	c.expectLayers("1")
	got, err := os.ReadFile(c.must("pull", hubtest.Repo))
	check(t, err)
	if want, _ := os.ReadFile(path); !slices.Equal(got, want) {
		t.Error("the whole download differs")
	}
	c.list().expect(t, map[string]string{hubtest.Repo + ":Q8_0": "download"})
}

func TestAutoPartsFetchTheLayersThatTheyGet(t *testing.T) {
	t.Parallel()
	server := hubtest.Start(t, os.DirFS(filepath.Dir(fourLayers(t))), hubtest.ForbidWeights(t))
	front := background(t, command(t, "orchestrator"))
	url := front.url("nats")
	var hosts []caches
	var parts []*process
	for range 2 {
		c := caches{t, t.TempDir(), t.TempDir(), server.URL}
		hosts = append(hosts, c)
		parts = append(parts, background(t, c.command("worker", "--layers", "auto", "--model", hubtest.Repo, "--nats", url, "--threads", "1",
			"--rejoin-timeout", "1s", "--health-listen", "127.0.0.1:0", "--shm-dir", t.TempDir())))
	}
	front.awaitServing()
	conn := connect(t, url)
	check(t, request(t, conn, `{"prompt":"Hi","max_tokens":2}`).Err())
	parts[1].kill()
	check(t, request(t, conn, `{"prompt":"Hi","max_tokens":2}`).Err())
	hosts[0].expectLayers("0-3")
}
