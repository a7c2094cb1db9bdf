package main

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/cmd/sluice/internal/modelcache"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/host/wholefile"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// caches is an empty cache of Sluice's and one of Hugging Face's, with a hub that has one repository.
type caches struct {
	t                 *testing.T
	own, hf, endpoint string
}

func newCaches(t *testing.T, repo fs.FS) caches {
	t.Parallel()
	return caches{t, t.TempDir(), t.TempDir(), hubtest.Start(t, repo, nil).URL}
}

func (c caches) command(args ...string) *exec.Cmd {
	cmd := command(c.t, args...)
	cmd.Env = append(cmd.Env, "SLUICE_CACHE_DIR="+c.own, "HF_HOME="+c.hf, "HF_HUB_OFFLINE=", "HF_ENDPOINT="+c.endpoint)
	return cmd
}

func (c caches) run(args ...string) outcome { return finish(c.t, c.command(args...), "") }

// must returns what a command printed, without the line's end.
func (c caches) must(args ...string) string {
	c.t.Helper()
	return strings.TrimSpace(c.run(args...).succeeded(c.t))
}

type modelListing struct {
	Models, Other []modelcache.Model
	Bytes         int64
}

func parseListing(t *testing.T, got outcome) (listing modelListing) {
	t.Helper()
	check(t, json.Unmarshal([]byte(got.succeeded(t)), &listing))
	return listing
}

func (l modelListing) expect(t *testing.T, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for _, m := range slices.Concat(l.Models, l.Other) {
		var entries []string
		for _, e := range m.Entries {
			entries = append(entries, strings.TrimSpace(string(e.Kind)+" "+e.Quant))
		}
		name, _, _ := strings.Cut(m.Name, "+")
		if strings.HasPrefix(name, "experts/") {
			name = "experts/…"
		}
		got[name] = strings.Join(entries, ", ")
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func (c caches) list() modelListing { return parseListing(c.t, c.run("models", "list", "--json")) }

// sizesBelow has every file and link.
func sizesBelow(t *testing.T, dir string) map[string]int64 {
	sizes := map[string]int64{}
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			sizes[path] = info.Size()
		}
		return err
	}))
	return sizes
}

func (o outcome) expectSaying(t *testing.T, status int, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if o.status != status || !strings.Contains(o.stdout+o.stderr, phrase) {
			t.Errorf("exit status %d, want %d and %q in\n%s%s", o.status, status, phrase, o.stdout, o.stderr)
		}
	}
}

func TestModelsAreListedAndRemovedPartByPart(t *testing.T) {
	c := newCaches(t, os.DirFS(testmodel.Dir(t, "moe")))
	const repo = hubtest.Repo
	c.run("models", "list").expectSaying(t, 0, "no models")
	converted := c.must("pull", repo)
	c.must("run", "--model", repo, "--quant", "q4_0", "--prefix-cache-disk", "1M", "-n", "2", strings.Repeat("Hi there. ", 20))
	c.must("experts", "pack", repo)
	c.must("experts", "pack", repo, "--quant", "q4_0")
	check(t, os.WriteFile(converted+".123.partial", []byte("half"), 0o600))
	check(t, os.WriteFile(filepath.Join(c.hf, "hub", "models--org--repo", "blobs", "abc.incomplete"), []byte("half"), 0o600))
	const (
		downloads = "download, partial"
		q4, q8    = ", conversion q4_0, pack q4_0, profile q4_0", ", conversion q8_0, pack q8_0, partial q8_0"
	)
	listing, own, hf := c.list(), sizesBelow(t, c.own), sizesBelow(t, c.hf)
	listing.expect(t, map[string]string{repo: downloads + q4 + q8, "prefix-cache": "kv"})
	var want int64
	for _, sizes := range []map[string]int64{own, hf} {
		for path, size := range sizes {
			if filepath.Base(filepath.Dir(path)) == "blobs" && filepath.Ext(path) != ".sluice-sums" ||
				strings.HasPrefix(path, c.own) && filepath.Base(path) != "used" {
				want += size
			}
		}
	}
	if listing.Bytes != want {
		t.Errorf("the total is %d, and the files have %d bytes", listing.Bytes, want)
	}

	c.run("models", "rm", repo).expectSaying(t, exitWrongCall, "conversion q8_0", "KiB", "--yes")
	finish(t, c.command("models", "rm", repo), "y\n").expectSaying(t, exitWrongCall, "--yes")
	c.run("models", "rm", repo, "--dry-run", "--yes").expectSaying(t, 0, "pack q4_0", "would free", "Kept: the download")
	c.run("models", "rm", repo, "org/rpeo", "--yes").expectSaying(t, exitFailed, `did you mean "org/repo"`)
	c.run("models", "rm", "--yes").expectSaying(t, exitWrongCall, "name a model")
	for _, name := range []string{"", ".", "..", "org", "org/repo:", "*", c.own} {
		c.run("models", "rm", name, "--yes").expectSaying(t, exitFailed, "there is no model")
	}
	if !maps.Equal(own, sizesBelow(t, c.own)) {
		t.Fatal("something was deleted")
	}

	c.must("models", "rm", repo, "--only", "q4_0", "--yes")
	c.list().expect(t, map[string]string{repo: downloads + q8, "prefix-cache": "kv"})
	c.must("models", "rm", repo, "--only", "pack", "--yes")
	c.list().expect(t, map[string]string{repo: downloads + ", conversion q8_0, partial q8_0", "prefix-cache": "kv"})
	c.must("models", "rm", repo, "prefix-cache", "--yes")
	c.list().expect(t, map[string]string{repo: downloads})
	if !maps.Equal(hf, sizesBelow(t, c.hf)) {
		t.Error("Hugging Face's cache has changed")
	}
}

func TestModelsRmSparesWhatIsNotSluices(t *testing.T) {
	content, err := os.ReadFile(testmodel.GGUF(t, "moe", "q4_0"))
	check(t, err)
	c := newCaches(t, fstest.MapFS{"moe-Q4_0.gguf": {Data: content}})
	ownFile, folder, moved := testmodel.GGUF(t, "moe", "bf16"), testmodel.Dir(t, "moe"), testmodel.Dir(t, "dense")
	outside := t.TempDir()
	moveOut := func(path string) {
		check(t, os.Rename(path, filepath.Join(outside, filepath.Base(path))))
		check(t, os.Symlink(filepath.Join(outside, filepath.Base(path)), path))
	}
	for _, model := range []string{ownFile, hubtest.Repo + ":Q4_0"} {
		c.must("experts", "pack", model)
	}
	converted := c.must("convert", folder)
	moveOut(converted)
	moveOut(filepath.Dir(c.must("convert", moved)))
	stray := filepath.Join(filepath.Dir(converted), "mine.gguf")
	check(t, os.WriteFile(stray, content, 0o600))
	c.list().expect(t, map[string]string{
		"org/repo:Q4_0": "download, pack", folder: "conversion q8_0", moved: "conversion q8_0", "experts/…": "pack",
	})

	spared := func() (all []map[string]int64) {
		for _, dir := range []string{outside, c.hf, folder, moved, ownFile, stray} {
			all = append(all, sizesBelow(t, dir))
		}
		return all
	}
	before := spared()
	c.run("models", "rm", "--yes", ownFile, stray, "org/repo:q4_0", folder, moved).expectSaying(t, 0, "outside Sluice's cache", "Deleted")
	c.list().expect(t, map[string]string{"org/repo:Q4_0": "download", moved: "conversion q8_0"})
	if diff := cmp.Diff(before, spared()); diff != "" {
		t.Error(diff)
	}
}

func TestModelsRmRefusesWhatAnotherProcessUses(t *testing.T) {
	c := newCaches(t, os.DirFS(testmodel.Dir(t, "moe")))
	converted := c.must("pull", hubtest.Repo)
	c.must("experts", "pack", hubtest.Repo)
	remove := []string{"models", "rm", hubtest.Repo, "--yes"}

	for _, others := range [][]string{nil, {"--model", testmodel.GGUF(t, "dense", "q8_0")}} { // of several, none is loaded yet
		server := background(t, c.command(append([]string{"serve", "--model", hubtest.Repo}, others...)...))
		server.await("ready")
		c.run(remove...).expectSaying(t, exitFailed, "another process")
		c.run(append(remove, "--only", "pack")...).expectSaying(t, exitFailed, "another process")
		server.kill()
	}

	unlock, err := wholefile.Lock(t.Context(), converted+".lock", func() {}) // as a conversion does
	check(t, err)
	c.run(remove...).expectSaying(t, exitFailed, "another process")
	unlock()

	check(t, os.Remove(converted))
	c.must("models", "rm", "--orphans", "--yes")
	c.list().expect(t, map[string]string{hubtest.Repo: "download"})
}

func TestModelsRmRefusesOrphansThatAServerUses(t *testing.T) {
	c := newCaches(t, fstest.MapFS{})
	model, other := "--model="+testmodel.GGUF(t, "moe", "q8_0"), "--model="+testmodel.GGUF(t, "dense", "q8_0")
	remove := []string{"models", "rm", "--orphans", "--yes"}
	refusedBeside := func(flags ...string) {
		t.Helper()
		server := background(t, c.command(append([]string{"serve", model}, flags...)...))
		defer server.kill()
		server.awaitServing()
		c.run(remove...).expectSaying(t, exitFailed, "another process")
	}
	c.must("run", model, "-n", "2", "Hi")
	refusedBeside() // with only a profile
	c.must("experts", "pack", testmodel.GGUF(t, "moe", "q8_0"))
	refusedBeside(other, "--expert-profile=off") // which is not loaded yet
	packs, err := filepath.Glob(filepath.Join(c.own, "experts", "*", "experts.pack"))
	if err != nil || len(packs) != 1 {
		t.Fatalf("the packs are %v (%v)", packs, err)
	}
	refusedBeside("--cache-dir="+t.TempDir(), "--pack="+packs[0])
	c.must(remove...)
	if left := sizesBelow(t, c.own); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestModelsVerifyFindsDamageAndItsRemedyMendsIt(t *testing.T) {
	c := newCaches(t, os.DirFS(testmodel.Dir(t, "moe")))
	c.must("experts", "pack", hubtest.Repo, "--quant", "bf16")
	c.run("models", "verify").expectSaying(t, 0, "3 ok, 0 without checksums")
	for name, spoil := range map[string]func([]byte) []byte{
		"flipped": func(data []byte) []byte { data[len(data)*3/4] ^= 1; return data },
		"cut":     func(data []byte) []byte { return data[:len(data)*3/4] },
	} {
		for _, e := range c.list().Models[0].Entries {
			path := e.Paths[len(e.Paths)-1]
			data, err := os.ReadFile(path)
			check(t, err)
			check(t, os.WriteFile(path, spoil(data), 0o600))
			got := c.run("models", "verify", hubtest.Repo)
			got.expectSaying(t, exitFailed, fmt.Sprint("DAMAGED    org/repo: ", e.Kind), path, "1 damaged")
			remedies := captures(`again: sluice (.*)`, got.stdout)
			if len(remedies) != 1 {
				t.Fatalf("%s %s: got %s", name, e.Kind, got.stdout)
			}
			c.must(strings.Fields(remedies[0])...)
			c.run("models", "verify").expectSaying(t, 0, "0 without checksums, 0 damaged")
		}
	}
}

func TestAnOldRevisionIsRemovedByItsPath(t *testing.T) {
	c := newCaches(t, fstest.MapFS{})
	folder := testmodel.Dir(t, "moe")
	old := c.must("convert", folder)
	check(t, os.Chtimes(filepath.Join(folder, "config.json"), time.Time{}, time.Unix(1, 0)))
	latest := c.must("convert", folder)
	zero(t, old, 100_000, 101_000)
	c.run("models", "verify", folder).expectSaying(t, exitFailed, "sluice models rm "+old, "1 ok")
	c.must("models", "rm", old, "--yes")
	if entries := c.list().Models[0].Entries; len(entries) != 1 || entries[0].Paths[0] != latest {
		t.Errorf("got %v", entries)
	}
}

func TestTheLastReleasesCacheIsListedCheckedAndRemoved(t *testing.T) {
	t.Parallel()
	home := unpackOldHome(t)
	parseListing(t, home.run("models", "list", "--json")).expect(t, map[string]string{"tiny/moe": "conversion q4_0, pack q4_0, profile q4_0"})
	home.run("models", "verify").expectSaying(t, 0, "no checksums", "sluice pull tiny/moe --quant q4_0", "0 ok, 2 without checksums")
	home.run("models", "rm", "tiny/moe", "--yes").succeeded(t)
	if left, err := filepath.Glob(filepath.Join(home.dir, "cache", "*", "*")); err != nil || left != nil {
		t.Errorf("%v are left: %v", left, err)
	}
}

func TestOnlyAWholeYesConfirms(t *testing.T) {
	t.Parallel()
	for answer, want := range map[string]bool{"y\n": true, " YES\r\n": true, "\n": false, "n\ny\n": false, "y": false, "yesterday\n": false} {
		if got := confirm(t.Context(), strings.NewReader(answer), io.Discard, "Delete?"); got != want {
			t.Errorf("%q: got %v", answer, got)
		}
	}
}

func TestModelsRmSuggestsOnlyWhatWasMeant(t *testing.T) {
	c := newCaches(t, os.DirFS(testmodel.Dir(t, "moe")))
	c.must("pull", hubtest.Repo, "--quant", "q4_0")
	for _, name := range []string{"", "/", "nope", "prefix-cache", "org", "org/repo2", "org/repo:bf16", "org/repo:Q4_K_M"} {
		c.run("models", "rm", name).expectOutput(t, exitFailed, `in the cache; 'sluice models list'`)
	}
	c.run("models", "rm", "repo").expectSaying(t, exitFailed, `did you mean "org/repo"`)
	c.run("models", "rm", "org/repo:Q4_0").expectSaying(t, exitFailed, "sluice models rm org/repo --only q4_0")
	c.run("models", "verify", "org/repo:q4_0").expectSaying(t, exitFailed, "sluice models verify org/repo")
}

func TestModelsRmTakesSeveralPartsAndTheURLsOfModelFlag(t *testing.T) {
	c := newCaches(t, os.DirFS(testmodel.Dir(t, "moe")))
	for _, quant := range []string{"q4_0", "q8_0", "bf16"} {
		c.must("pull", hubtest.Repo, "--quant", quant)
	}
	c.must("models", "rm", hubtest.Repo, "--only", "q4_0", "--only", "q8_0", "--yes")
	c.list().expect(t, map[string]string{hubtest.Repo: "download, conversion bf16"})
	for _, url := range []string{"https://huggingface.co/org/repo", "hf.co/org/repo/"} {
		c.run("models", "rm", url, "--dry-run").expectSaying(t, 0, "conversion bf16", "would free")
	}
}

func TestModelsVerifyOfAPathGivesTheRemedyOfItsModel(t *testing.T) {
	c := newCaches(t, os.DirFS(testmodel.Dir(t, "moe")))
	c.must("experts", "pack", hubtest.Repo, "--quant", "q4_0")
	for _, e := range c.list().Models[0].Entries {
		path := e.Paths[len(e.Paths)-1]
		info, err := os.Stat(path)
		check(t, err)
		check(t, os.Truncate(path, info.Size()*3/4))
		got := c.run("models", "verify", path)
		remedies := captures(`again: sluice (.* org/repo.*)`, got.stdout)
		if len(remedies) != 1 {
			t.Fatalf("%s: got %s", e.Kind, got.stdout)
		}
		c.must(strings.Fields(remedies[0])...)
		c.run("models", "verify", path).expectSaying(t, 0, "0 without checksums, 0 damaged")
	}
}
