package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestAFolderIsConvertedOnce(t *testing.T) {
	dir, options := testmodel.Dir(t, "moe"), checkpoint.Options{CacheDir: t.TempDir()}
	files := make([]os.FileInfo, 4)
	var group sync.WaitGroup
	for i := range files {
		group.Go(func() { files[i] = must(os.Stat(must(checkpoint.Resolve(t.Context(), dir, options)))) })
	}
	group.Wait()
	path := must(checkpoint.Resolve(t.Context(), filepath.Join(dir, "model.safetensors"), options))
	for _, file := range files {
		if !os.SameFile(file, must(os.Stat(path))) {
			t.Error("the model was converted twice")
		}
	}
	if got := must(checkpoint.Resolve(t.Context(), filepath.Dir(path), options)); got != path {
		t.Errorf("a folder with one GGUF file gave %s", got)
	}
	set("config.json", `{"logits_scaling": 2}`)(t, dir)
	scale, _ := open(t, must(checkpoint.Resolve(t.Context(), dir, options))).Metadata.Float("granitemoe.logit_scale")
	if scale != 2 {
		t.Error("an edited checkpoint got the old conversion")
	}
}

func TestAnInterruptedConversionLeavesNothing(t *testing.T) {
	dir, options := testmodel.Dir(t, "moe"), checkpoint.Options{CacheDir: t.TempDir()}
	path := must(checkpoint.Resolve(t.Context(), dir, options))
	must(0, os.Rename(path, path+".123.partial")) // as a killed process leaves it
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := checkpoint.Resolve(ctx, dir, options); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	for _, entry := range must(os.ReadDir(filepath.Dir(path))) {
		if ext := filepath.Ext(entry.Name()); ext != ".lock" && ext != ".txt" { // the first conversion's note of its folder
			t.Errorf("%s was left", entry.Name())
		}
	}
}

func TestARepositoryNeedsTheNetworkOnce(t *testing.T) {
	server := hubtest.Start(t, os.DirFS(testmodel.Dir(t, "dense")), nil)
	options := checkpoint.Options{CacheDir: t.TempDir(), Hub: server.Client(t)}
	path := must(checkpoint.Resolve(t.Context(), hubtest.Repo, options))
	if name, _ := open(t, path).Metadata.Text("general.name"); name != hubtest.Repo {
		t.Errorf("the model is called %q", name)
	}
	server.Close()
	other := options
	other.Quant = "bf16"
	if must(checkpoint.Resolve(t.Context(), "https://huggingface.co/"+hubtest.Repo, other)) == path {
		t.Error("two quantizations share a file")
	}
	must(0, os.RemoveAll(options.Hub.CacheDir))
	if got := must(checkpoint.Resolve(t.Context(), hubtest.Repo, options)); got != path {
		t.Errorf("without the checkpoint, got %s", got)
	}
}

func TestAnUnsupportedModelsWeightsAreNotFetched(t *testing.T) {
	files := fstest.MapFS{"config.json": {Data: []byte(`{"model_type": "t5"}`)}, "model.safetensors": {}}
	server := hubtest.Start(t, files, nil)
	_, err := checkpoint.Resolve(t.Context(), hubtest.Repo, checkpoint.Options{CacheDir: t.TempDir(), Hub: server.Client(t)})
	if err == nil || !strings.Contains(err.Error(), `"t5" is not supported`) || server.Downloads() != 1 {
		t.Errorf("got %v after %d downloads", err, server.Downloads())
	}
}

func TestAHugeCheckpointIsRefusedBeforeItsDownload(t *testing.T) {
	dir := testmodel.Dir(t, "moe")
	honest := hubtest.Start(t, os.DirFS(dir), nil)
	size := fmt.Sprintf(`"size":%d`, must(os.Stat(filepath.Join(dir, "model.safetensors"))).Size())
	server := hubtest.Start(t, os.DirFS(dir), func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, ".safetensors") {
			return hubtest.ForbidWeights(t)(w, r)
		}
		answer := httptest.NewRecorder()
		honest.Config.Handler.ServeHTTP(answer, r)
		w.Header().Set("Link", answer.Header().Get("Link"))
		fmt.Fprint(w, strings.Replace(answer.Body.String(), size, `"size":900000000000000000`, 1))
		return true
	})
	var log strings.Builder
	options := checkpoint.Options{CacheDir: t.TempDir(), Hub: server.Client(t), Log: slog.New(slog.NewTextHandler(&log, nil))}
	options.Check = func(*gguf.File) error { return nil }
	_, err := checkpoint.Resolve(t.Context(), hubtest.Repo, options)
	if err == nil || !strings.Contains(err.Error(), "799 PiB are needed") || !strings.Contains(err.Error(), "HF_HOME") {
		t.Errorf("got %v", err)
	}
	if !strings.Contains(log.String(), "GGUF") || !strings.Contains(log.String(), "799 PiB") {
		t.Errorf("the log has %q", &log)
	}
	out := t.TempDir()
	for dir, err := range map[string]error{options.CacheDir: err,
		out: checkpoint.Convert(t.Context(), hubtest.Repo, filepath.Join(out, "m.gguf"), options)} {
		if got := fmt.Sprint(err); !strings.Contains(got, "are needed in "+dir) || !strings.Contains(got, "on the same disk") {
			t.Errorf("the conversion to %s was not counted with the download: %v", dir, err)
		}
	}
}

func TestAQuantThatChangesNothingIsReported(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	for quant, isReported := range map[string]bool{"": false, "q4_0": true} {
		var log strings.Builder
		got := must(checkpoint.Resolve(t.Context(), path,
			checkpoint.Options{Quant: quant, Log: slog.New(slog.NewTextHandler(&log, nil))}))
		if got != path || strings.Contains(log.String(), "--quant") != isReported {
			t.Errorf("%q: got %s, and the log %q", quant, got, &log)
		}
	}
}
