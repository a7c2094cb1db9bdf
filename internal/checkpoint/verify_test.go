package checkpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// damages change a file's content.
var damages = map[string]func([]byte) []byte{
	"start":   func(b []byte) []byte { clear(b[:4096]); return b },
	"middle":  func(b []byte) []byte { clear(b[len(b)/2:][:4096]); return b },
	"end":     func(b []byte) []byte { clear(b[len(b)-4096:]); return b },
	"cut off": func(b []byte) []byte { return b[:len(b)/2] },
}

func changeFile(path string, change func([]byte) []byte) {
	must(0, os.WriteFile(path, change(must(os.ReadFile(path))), 0o600))
}

func readAll(path string) error {
	file, err := gguf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for _, tensor := range file.Tensors {
		if _, err := file.ReadAt(make([]byte, tensor.Bytes), tensor.Offset); err != nil {
			return err
		}
	}
	return nil
}

// pull does what `sluice pull` does.
func pull(t *testing.T, model string, options checkpoint.Options) (string, error) {
	options.Update, options.Verify = true, true
	options.Check = func(*gguf.File) error { return nil }
	return checkpoint.Resolve(t.Context(), model, options)
}

func serve(t *testing.T, dir string) (*hubtest.Server, checkpoint.Options) {
	server := hubtest.Start(t, os.DirFS(dir), nil)
	return server, checkpoint.Options{CacheDir: t.TempDir(), Hub: server.Client(t)}
}

func snapshotFile(options checkpoint.Options, name string) string {
	return filepath.Join(options.Hub.Snapshots(hubtest.Repo)[0].Dir, name)
}

func sidecars(options checkpoint.Options) []string {
	return must(filepath.Glob(filepath.Join(options.Hub.CacheDir, "*", "*", "*.sluice-sums")))
}

// asAnotherToolLeavesIt removes the checksums from the hub's cache.
func asAnotherToolLeavesIt(options checkpoint.Options) {
	for _, path := range sidecars(options) {
		must(0, os.Remove(path))
	}
}

func TestPullRepairsADownload(t *testing.T) {
	shards := testmodel.Split(t, testmodel.GGUF(t, "moe", "q8_0"), "m-Q8_0", 2)
	_, options := serve(t, filepath.Dir(shards[0]))
	path := must(checkpoint.Resolve(t.Context(), hubtest.Repo, options))
	second := snapshotFile(options, filepath.Base(shards[1]))
	for name, damage := range damages {
		for _, hasChecksums := range []bool{true, false} {
			changeFile(second, damage)
			err := readAll(path)
			if !errors.Is(err, checksum.ErrDamaged) || !strings.Contains(err.Error(), second) ||
				!strings.Contains(err.Error(), "fetch it again with 'sluice pull'") {
				t.Errorf("%s: got %v", name, err)
			}
			if !hasChecksums {
				asAnotherToolLeavesIt(options)
			}
			must(pull(t, hubtest.Repo, options))
			if !bytes.Equal(must(os.ReadFile(second)), must(os.ReadFile(shards[1]))) || open(t, path).Digest() == "" {
				t.Fatalf("%s: the pull left a wrong file, or one without checksums", name)
			}
		}
	}
}

func TestPullFetchesNothingForLostChecksums(t *testing.T) {
	server, options := serve(t, filepath.Dir(testmodel.Split(t, testmodel.GGUF(t, "moe", "q8_0"), "m-Q8_0", 1)[0]))
	path := must(checkpoint.Resolve(t.Context(), hubtest.Repo, options))
	want := open(t, path).Digest()
	changeFile(sidecars(options)[0], func(b []byte) []byte { b[0]++; return b })
	must(pull(t, hubtest.Repo, options))
	must(0, readAll(path))
	asAnotherToolLeavesIt(options)
	must(0, readAll(path))
	must(pull(t, hubtest.Repo, options))
	if got := open(t, path).Digest(); got != want || got == "" || server.Downloads() != 1 {
		t.Errorf("got the digest %q for %q after %d downloads", got, want, server.Downloads())
	}
}

func TestPullRepairsAConversion(t *testing.T) {
	dir := testmodel.Dir(t, "moe")
	_, options := serve(t, dir)
	for _, model := range []string{dir, hubtest.Repo} {
		path := must(checkpoint.Resolve(t.Context(), model, options))
		want := must(os.ReadFile(path))
		for name, damage := range damages {
			changeFile(path, damage)
			if readAll(path) == nil {
				t.Errorf("%s: the damage went unseen", name)
			}
			if _, err := pull(t, path, options); err == nil {
				t.Errorf("%s: the file itself was reported as ready", name)
			}
			must(0, os.RemoveAll(options.Hub.CacheDir))
			if !bytes.Equal(must(os.ReadFile(must(pull(t, model, options)))), want) {
				t.Fatalf("%s: the pull of %s left a wrong file", name, model)
			}
		}
		before := must(os.Stat(path))
		if !os.SameFile(before, must(os.Stat(must(pull(t, model, options))))) {
			t.Error("a sound file was converted again")
		}
	}
}

func TestPullAddsChecksumsToAConversionIfThatTakesNoDownload(t *testing.T) {
	_, options := serve(t, testmodel.Dir(t, "moe"))
	path := must(pull(t, hubtest.Repo, options))
	file := must(checksum.Open(path, checksum.Reconvert))
	must(0, file.Close())
	hasChecksums := func(path string) bool { return must(os.Stat(path)).Size() > file.ContentBytes() }
	must(0, os.Truncate(path, file.ContentBytes()))
	if hasChecksums(must(checkpoint.Resolve(t.Context(), hubtest.Repo, options))) ||
		!hasChecksums(must(pull(t, hubtest.Repo, options))) {
		t.Error("a start converted the model again, or a pull did not")
	}
	must(0, os.Truncate(path, file.ContentBytes()))
	must(0, os.RemoveAll(options.Hub.CacheDir))
	if hasChecksums(must(pull(t, hubtest.Repo, options))) {
		t.Error("the checkpoint was fetched again")
	}
}

func TestADamagedCheckpointIsNotConverted(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"model.safetensors": damages["middle"],
		"config.json":       func(b []byte) []byte { return bytes.Replace(b, []byte("2048"), []byte("2040"), 1) },
	} {
		for _, hasChecksums := range []bool{true, false} {
			_, options := serve(t, testmodel.Dir(t, "moe"))
			must(checkpoint.Resolve(t.Context(), hubtest.Repo, options))
			changeFile(snapshotFile(options, name), damage)
			if !hasChecksums {
				asAnotherToolLeavesIt(options)
			}
			other := options
			other.Quant = "bf16"
			_, err := checkpoint.Resolve(t.Context(), hubtest.Repo, other)
			if !errors.Is(err, checksum.ErrDamaged) || !strings.Contains(fmt.Sprint(err), name) {
				t.Errorf("%s: got %v", name, err)
			}
			must(pull(t, hubtest.Repo, options)) // whose own conversion is sound
			must(checkpoint.Resolve(t.Context(), hubtest.Repo, other))
		}
	}
}
