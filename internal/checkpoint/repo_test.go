package checkpoint_test

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// namedRepo serves files that hold their own names.
func namedRepo(t *testing.T, names ...string) (*hubtest.Server, checkpoint.Options) {
	files := fstest.MapFS{}
	for _, name := range names {
		files[name] = &fstest.MapFile{Data: []byte(name)}
	}
	server := hubtest.Start(t, files, nil)
	return server, checkpoint.Options{CacheDir: t.TempDir(), Hub: server.Client(t)}
}

func chosen(t *testing.T, tag string, options checkpoint.Options) string {
	return string(must(os.ReadFile(must(checkpoint.Resolve(t.Context(), hubtest.Repo+tag, options)))))
}

func TestNamesAndTags(t *testing.T) {
	server, options := namedRepo(t,
		"m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf", "m-Q5_K_M.gguf", "m.Q8_0.gguf", "m-BF16.gguf", "big/m-f16.gguf",
		"m_q4_0-it.gguf", "Q6_K/m-00001-of-00002.gguf", "Q6_K/m-00002-of-00002.gguf", "m-F32-00001-of-00002.gguf",
		"m-BF16-00001-of-00002.gguf", "m-BF16-00002-of-00002.gguf", "m-IQ4_XS.gguf", "other-IQ4_XS.gguf",
		"mmproj-f16.gguf", "m-MMPROJ-Q8_0.gguf", "mtp-m-Q8_0.gguf", "imatrix_unsloth.gguf")
	for model, want := range map[string]string{
		"org/repo:K_M": "fits several files; name it as org/repo:TAG with one of " +
			"Q4_K_M (13 B), Q5_K_M (13 B), UD-Q4_K_M (16 B)",
		"org/repo:Q2_K":   "one of Q6_K (52 B), f16 (14 B), BF16 (11 B), F32",
		"org/repo:IQ4_XS": `"m-IQ4_XS.gguf" (13 B), "other-IQ4_XS.gguf"`,
		"org/repo:F32":    "lacks m-F32-00002-of-00002.gguf",
		"org/other":       "no such repository",
		"models/own.gguf": "no file or folder",
		"../nowhere":      "no file or folder",
		"":                "no file or folder",
	} {
		if _, err := checkpoint.Resolve(t.Context(), model, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", model, want, err)
		}
	}
	for range 2 {
		for _, c := range [][2]string{
			// The first, once present, does not pass for the second.
			{":UD-Q4_K_M", "m-UD-Q4_K_M.gguf"}, {":q4_k_m", "m-Q4_K_M.gguf"},
			{":ud-q4_k_xl", "m-UD-Q4_K_XL.gguf"}, {":Q4_K_XL", "m-UD-Q4_K_XL.gguf"},
			{":F16", "big/m-f16.gguf"}, {":bf16", "m-BF16.gguf"}, {":other-IQ4_XS.gguf", "other-IQ4_XS.gguf"},
			{":Q4_0", "m_q4_0-it.gguf"},
			{":Q6_K", "Q6_K/m-00001-of-00002.gguf"}, {":m-00002-of-00002.gguf", "Q6_K/m-00001-of-00002.gguf"},
			{"", "m.Q8_0.gguf"},
		} {
			if got := chosen(t, c[0], options); got != c[1] {
				t.Errorf("%q chose %s", c[0], got)
			}
		}
		server.Close() // the second round is served by the cache
	}
}

func TestTagsOfSmallFiles(t *testing.T) {
	files := map[string]string{
		"UD-IQ1_S": "R1-UD-IQ1_S/R1-UD-IQ1_S-00001-of-00001.gguf", "UD-TQ1_0": "GLM-4.7-Flash-UD-TQ1_0.gguf",
		"IQ3_XXS": "zai-org_GLM-4.7-IQ3_XXS.gguf", "UD-IQ3_XXS": "UD-IQ3_XXS/M2.7-UD-IQ3_XXS.gguf", "IQ2_M": "m.i1-IQ2_M.gguf",
		"Q2_0": "m-Q2_0.gguf", "Q1_0": "m-Q1_0.gguf", "NVFP4": "m-NVFP4.gguf", "MXFP4_MOE": "MXFP4_MOE/m-80B-A3B-MXFP4_MOE.gguf",
		"F8_E4M3": "m-F8_E4M3.gguf",
	}
	_, options := namedRepo(t, slices.Collect(maps.Values(files))...)
	_, err := checkpoint.Resolve(t.Context(), hubtest.Repo+":Q9", options)
	for tag, want := range files {
		if got := chosen(t, ":"+tag, options); got != want {
			t.Errorf("%s chose %s", tag, got)
		}
		if err == nil || !strings.Contains(err.Error(), " "+tag+" (") {
			t.Errorf("%s is not offered: %v", tag, err)
		}
	}
}

func TestARepositorysOnlyModelNeedsNoTag(t *testing.T) {
	server, options := namedRepo(t, "m-mxfp4.gguf", "mmproj-Q8_0.gguf")
	if got := chosen(t, "", options); got != "m-mxfp4.gguf" {
		t.Errorf("chose %s", got)
	}
	options.Quant = "q4_0"
	if _, err := checkpoint.Resolve(t.Context(), hubtest.Repo, options); err == nil ||
		!strings.Contains(err.Error(), "one of mxfp4") {
		t.Errorf("another quantization gave %v", err)
	}
	server.Close()
	// Only the hub knows that the file which is present is its only one. It is asked once.
	for cacheDir, asks := range map[string]bool{options.CacheDir: false, t.TempDir(): true} {
		var log strings.Builder
		got := chosen(t, "",
			checkpoint.Options{CacheDir: cacheDir, Hub: options.Hub, Log: slog.New(slog.NewTextHandler(&log, nil))})
		if got != "m-mxfp4.gguf" || strings.Contains(log.String(), "cannot reach") != asks {
			t.Errorf("with no hub, chose %s, and logged %q", got, &log)
		}
	}
}

func TestASplitDownloadResumes(t *testing.T) {
	shards := testmodel.Split(t, testmodel.GGUF(t, "moe", "q8_0"), "m-Q8_0", 3)
	second := must(os.ReadFile(shards[1]))
	var isBroken atomic.Bool
	var spans []string // asked for once the hub is whole again
	server := hubtest.Start(t, os.DirFS(filepath.Dir(shards[0])), func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case !isBroken.Load() && strings.HasSuffix(r.URL.Path, ".gguf"):
			spans = append(spans, filepath.Base(r.URL.Path)+r.Header.Get("Range"))
		case strings.Contains(r.URL.Path, "00002-of"):
			_, _ = w.Write(second[:1000])
			return true
		}
		return false
	})
	options := checkpoint.Options{Hub: server.Client(t)}
	isBroken.Store(true)
	if _, err := checkpoint.Resolve(t.Context(), hubtest.Repo, options); err == nil ||
		!strings.Contains(err.Error(), "00002-of-00003") {
		t.Fatalf("got %v", err)
	}
	isBroken.Store(false)
	got := open(t, must(checkpoint.Resolve(t.Context(), hubtest.Repo, options)))
	if want := []string{fmt.Sprint("m-Q8_0-00002-of-00003.ggufbytes=1000-", len(second)-1),
		"m-Q8_0-00003-of-00003.gguf"}; !slices.Equal(spans, want) {
		t.Errorf("the second run asked for %q", spans)
	}
	if must(got.Fingerprint()) != must(open(t, shards[0]).Fingerprint()) {
		t.Error("the download is another model")
	}
}

// weightsOnRequest serves dir, and fails the test if a whole file of weights is asked for before isAllowed.
func weightsOnRequest(t *testing.T, dir string, isAllowed *atomic.Bool) checkpoint.Options {
	server := hubtest.Start(t, os.DirFS(dir), func(w http.ResponseWriter, r *http.Request) bool {
		return !isAllowed.Load() && hubtest.ForbidWeights(t)(w, r)
	})
	return checkpoint.Options{CacheDir: t.TempDir(), Hub: server.Client(t)}
}

func TestPeekGivesTheHeaderThatResolveWill(t *testing.T) {
	whole := testmodel.GGUF(t, "moe", "q8_0")
	for name, dir := range map[string]string{
		"safetensors": testmodel.Dir(t, "dense"),
		"one file":    filepath.Dir(testmodel.Split(t, whole, "m", 1)[0]),
		"shards":      filepath.Dir(testmodel.Split(t, whole, "m", 3)[0]),
	} {
		var isAllowed atomic.Bool
		options := weightsOnRequest(t, dir, &isAllowed)
		early, missing, err := checkpoint.Peek(t.Context(), hubtest.Repo, options)
		if err != nil || early.IsLocal() || missing.Bytes < early.Bytes() {
			t.Fatalf("%s: got %d bytes to download, %v", name, missing.Bytes, err)
		}
		refusal := errors.New("refused")
		options.Check = func(*gguf.File) error { return refusal }
		if _, err := checkpoint.Resolve(t.Context(), hubtest.Repo, options); !errors.Is(err, refusal) {
			t.Errorf("%s: got %v", name, err)
		}
		options.Check = func(*gguf.File) error { return nil }
		isAllowed.Store(true)
		real := open(t, must(checkpoint.Resolve(t.Context(), hubtest.Repo, options)))
		if diff := cmp.Diff(real.Header, early.Header); diff != "" || real.Bytes() != early.Bytes() ||
			real.ModelName() != early.ModelName() {
			t.Errorf("%s: %d bytes were to be %d: %s", name, real.Bytes(), early.Bytes(), diff)
		}
		if !strings.HasPrefix(must(real.Fingerprint()), must(early.Fingerprint())+"+") {
			t.Errorf("%s: the fingerprints disagree", name)
		}
		late, missing, err := checkpoint.Peek(t.Context(), hubtest.Repo, options)
		if err != nil || late.Path != real.Path || missing.Bytes != 0 {
			t.Fatalf("%s: once present, got %d bytes to download, %v", name, missing.Bytes, err)
		}
		late.Close()
	}
}

func TestDamageOnTheHubIsRefusedBeforeTheDownload(t *testing.T) {
	shards, mismatched := testmodel.Split(t, testmodel.GGUF(t, "moe", "q8_0"), "m", 3), testmodel.Dir(t, "moe")
	must(0, os.Truncate(shards[2], 5000))
	set("config.json", `{"num_hidden_layers": 4}`)(t, mismatched)
	for want, dir := range map[string]string{"m-00003-of-00003.gguf: the file is cut off": filepath.Dir(shards[0]),
		"layers.3": mismatched} {
		options := weightsOnRequest(t, dir, new(atomic.Bool))
		options.Check = func(*gguf.File) error { return nil }
		if _, err := checkpoint.Resolve(t.Context(), hubtest.Repo, options); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestAHubThatFailsIsNoVerdictOnTheModel(t *testing.T) {
	server := hubtest.Start(t, os.DirFS(testmodel.Dir(t, "moe")), func(w http.ResponseWriter, r *http.Request) bool {
		isWeights := strings.HasSuffix(r.URL.Path, ".safetensors")
		if isWeights {
			w.WriteHeader(http.StatusBadGateway)
		}
		return isWeights
	})
	_, _, err := checkpoint.Peek(t.Context(), hubtest.Repo, checkpoint.Options{CacheDir: t.TempDir(), Hub: server.Client(t)})
	if _, isRefusal := errors.AsType[checkpoint.Refusal](err); isRefusal || !strings.Contains(fmt.Sprint(err), "502") {
		t.Errorf("got %v", err)
	}
}
