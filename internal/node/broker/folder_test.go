//go:build unix

package broker

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestTheStoreIsPrivateInAFolderThatIsNot(t *testing.T) {
	dir := t.TempDir()
	store := filepath.Join(dir, "jetstream")
	if err := errors.Join(os.Mkdir(store, 0o755), os.Chmod(store, 0o755), os.Chmod(dir, 0o755)); err != nil {
		t.Fatal(err)
	}
	startLogged(t, Config{DataDir: dir})
	for path, want := range map[string]os.FileMode{dir: 0o755, store: 0o700} {
		if got := must(os.Stat(path)).Mode().Perm(); got != want {
			t.Errorf("%s has mode %v, want %v", path, got, want)
		}
	}
}
