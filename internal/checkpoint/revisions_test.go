package checkpoint_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func setRef(options checkpoint.Options, name, commit string) {
	path := filepath.Join(options.Hub.CacheDir, "models--org--repo", "refs", name)
	must(0, os.MkdirAll(filepath.Dir(path), 0o700))
	must(0, os.WriteFile(path, []byte(commit), 0o600))
}

func TestAFileOutlivesTheMoveOfMain(t *testing.T) {
	server, options := namedRepo(t, "unused")
	server.Close()
	pulls := []struct{ commit, tag string }{{"c", "Q4_K_M"}, {"b", "Q4_K_M"}, {"d", "Q5_K_M"}, {"a", "UD-Q4_K_M"}}
	for i, p := range pulls {
		files := fstest.MapFS{}
		for _, tag := range []string{"Q4_K_M", "Q5_K_M", "UD-Q4_K_M"} {
			files["m-"+tag+".gguf"] = &fstest.MapFile{Data: []byte(tag + " of " + p.commit)}
		}
		update := options
		update.Update = true
		update.Hub.Endpoint = hubtest.StartAt(t, strings.Repeat(p.commit, 40), files, nil).URL
		dir := filepath.Dir(must(checkpoint.Resolve(t.Context(), hubtest.Repo+":"+p.tag, update)))
		must(0, os.Chtimes(dir, time.Time{}, time.Now().Add(time.Duration(i-len(pulls))*time.Hour)))
	}
	options.Hub.Offline = true
	expect := func(when string) {
		for tag, want := range map[string]string{":Q4_K_M": "Q4_K_M of b",
			":Q5_K_M": "Q5_K_M of d", ":UD-Q4_K_M": "UD-Q4_K_M of a"} {
			if got := chosen(t, tag, options); got != want {
				t.Errorf("%s, %s is %s", when, tag, got)
			}
		}
	}
	expect("after our pulls")
	setRef(options, "main", strings.Repeat("e", 40))
	expect("after another tool's")
	setRef(options, "refs/pr/1", strings.Repeat("b", 40))
	if got := chosen(t, ":Q4_K_M", options); got != "Q4_K_M of c" {
		t.Errorf("another branch's file passed for main's: %s", got)
	}
}

func TestACheckpointOutlivesTheMoveOfMain(t *testing.T) {
	dir := testmodel.Dir(t, "moe")
	_, options := serve(t, dir)
	old := must(checkpoint.Resolve(t.Context(), hubtest.Repo, options))
	// As a pull does that is interrupted before the weights.
	set("config.json", `{"logits_scaling": 2}`)(t, dir)
	moved := hubtest.StartAt(t, strings.Repeat("a", 40), os.DirFS(dir), nil)
	options.Hub.Endpoint = moved.URL
	must(options.Hub.Download(t.Context(), must(options.Hub.List(t.Context(), hubtest.Repo)), "config.json"))
	other := options
	other.Quant = "bf16"
	if must(checkpoint.Resolve(t.Context(), hubtest.Repo, options)) != old {
		t.Error("the conversion was lost")
	}
	must(checkpoint.Resolve(t.Context(), hubtest.Repo, other))
	must(0, checkpoint.Convert(t.Context(), hubtest.Repo, filepath.Join(t.TempDir(), "m.gguf"), options))
	if moved.Downloads() != 1 {
		t.Errorf("%d downloads", moved.Downloads())
	}
	updated := must(pull(t, hubtest.Repo, options))
	if updated == old || must(checkpoint.Resolve(t.Context(), hubtest.Repo, options)) != updated {
		t.Error("a pull did not update the model")
	}
}
