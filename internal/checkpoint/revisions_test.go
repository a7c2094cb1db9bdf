package checkpoint_test

import (
	"net/http"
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
	must(options.Hub.Download(t.Context(), must(options.Hub.List(t.Context(), hubtest.Repo, "")), "config.json"))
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

func TestANamedCommitAndMainLeaveEachOtherAlone(t *testing.T) {
	t.Parallel()
	eachForm(t, func(t *testing.T, write func(byte) string) {
		old, head := newRepository(t, write(0), nil), newRepository(t, write(1), nil)
		server := hubtest.StartAt(t, strings.Repeat("f", 40), os.DirFS(head.dir), func(w http.ResponseWriter, request *http.Request) bool {
			isOld := strings.Contains(request.URL.Path, hubtest.Commit[:12])
			if isOld {
				old.server.Config.Handler.ServeHTTP(w, request)
			}
			return isOld
		})
		short, long := hubtest.Repo+"@"+hubtest.Commit[:12], hubtest.Repo+"@"+hubtest.Commit
		wants := map[string]*repository{hubtest.Repo: head, short: old, long: old}
		for _, isPart := range []bool{false, true} {
			for _, models := range [][]string{{short, hubtest.Repo}, {hubtest.Repo, long}} {
				options := checkpoint.Options{CacheDir: t.TempDir(), Hub: server.Client(t)}
				expect := func(model string) {
					if !isPart {
						must(checkpoint.Resolve(t.Context(), model, options))
					}
					file := must(checkpoint.OpenPart(t.Context(), model, checkpoint.Part{}, options))
					defer file.Close()
					if must(file.Fingerprint()) != must(wants[model].whole.Fingerprint()) {
						t.Errorf("of %v, %s is the other revision; part: %v, offline: %v", models, model, isPart, options.Hub.Offline)
					}
				}
				expect(models[0])
				expect(models[1])
				options.Update = true
				expect(long)
				options.Update, options.Hub.Offline = false, true
				for model := range wants {
					expect(model)
				}
			}
		}
	})
}

func TestNamesWithACommit(t *testing.T) {
	_, options := namedRepo(t, "m-Q4_K_M.gguf", "m@2-Q8_0.gguf")
	commit := "@" + strings.ToUpper(hubtest.Commit)
	for _, c := range [][2]string{{":m@2-Q8_0.gguf", "m@2-Q8_0.gguf"}, {commit + ":Q4_K_M", "m-Q4_K_M.gguf"}} {
		if got := chosen(t, c[0], options); got != c[1] {
			t.Errorf("%s is %s", c[0], got)
		}
	}
	for suffix, want := range map[string]string{
		"@": "is no commit", "@main": "is no commit", "@0123456": "is no commit", "@../0123456789ab": "is no commit",
		"@aaaaaaaaaaaa:Q8_0": "org/repo@aaaaaaaaaaaa: ",
	} {
		_, err := checkpoint.Resolve(t.Context(), hubtest.Repo+suffix, options)
		expectError(t, err, want)
	}
	options.Hub.Offline = true
	chosen(t, ":Q8_0", options) // a commit that came from main first is still main's
}
