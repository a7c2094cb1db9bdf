package hub

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/host/wholefile"
)

// PinSuffix follows the commit in the name of a pin: a [Revision] as JSON, beside the partial files that came from it.
const PinSuffix = ".revision-v1.json"

// Pin keeps the revision, so that later ranges come from it too, and a start needs no network. It becomes the last pinned,
// unless it is named: then it keeps its place, or takes that of the first.
func (r *Revision) Pin() error {
	pinnedAt := time.Now()
	if r.IsNamed {
		if slices.ContainsFunc(Pins(r.PartsDir), func(pinned *Revision) bool { return pinned.Commit == r.Commit }) {
			return nil
		}
		pinnedAt = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // which every file system can store
	}
	text, _ := json.Marshal(r) // numbers and strings cannot fail
	path := filepath.Join(r.PartsDir, r.Commit+PinSuffix)
	if err := writeShared(path, text); err != nil {
		return fmt.Errorf("cannot write to --cache-dir: %w", err)
	}
	_ = os.Chtimes(path, time.Time{}, pinnedAt) // which orders the pins; only its owner may
	return nil
}

// writeShared writes a small file that other processes may write at the same time, with the same content. Windows cannot replace
// a file that one of them has open.
func writeShared(path string, content []byte) error {
	err := wholefile.WriteBytes(path, content)
	if err != nil {
		if present, _ := os.ReadFile(path); bytes.Equal(present, content) {
			return nil
		}
	}
	return err
}

// Pins returns the revisions that are pinned in dir, the last pinned first. It leaves out those that are unreadable.
func Pins(dir string) (revisions []*Revision) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		commit, isPin := strings.CutSuffix(entry.Name(), PinSuffix)
		info, err := entry.Info()
		if !isPin || err != nil || !sha1Pattern.MatchString(commit) || info.Size() > maxPageBytes {
			continue
		}
		text, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		r := &Revision{PartsDir: dir, Pinned: info.ModTime()}
		if json.Unmarshal(text, r) == nil && r.Commit == commit && r.isValid() {
			revisions = append(revisions, r)
		}
	}
	slices.SortStableFunc(revisions, func(a, b *Revision) int { return b.Pinned.Compare(a.Pinned) })
	return revisions
}

func (r *Revision) isValid() bool {
	for name := range r.Files {
		if !isFileName(name) {
			return false
		}
	}
	return IsRepo(r.Repo)
}
