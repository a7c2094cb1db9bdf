package hub

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/host/wholefile"
)

// PinSuffix follows the commit in the name of a pin: a [Revision] as JSON, beside the partial files that came from it.
const PinSuffix = ".revision-v1.json"

// Pin keeps the revision, so that later ranges come from it too, and a start needs no network.
func (r *Revision) Pin() error {
	text, _ := json.Marshal(r) // numbers and strings cannot fail
	return wholefile.WriteBytes(filepath.Join(r.PartsDir, r.Commit+PinSuffix), text)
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
