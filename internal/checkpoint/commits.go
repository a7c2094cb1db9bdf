package checkpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/hub"
	"github.com/sluice/sluice/internal/host/wholefile"
)

// org/repo stands for the latest revision in the caches. One that came as org/repo@COMMIT may be old, or of another branch, so a
// note keeps it apart until the hub names it as the head of main.

// commitPattern asks for as many digits as the name of a conversion has.
var commitPattern = regexp.MustCompile(fmt.Sprintf(`^[0-9a-f]{%d,40}$`, revisionDigits))

// accepts reports whether the model's name may stand for a commit in the caches, given by revisionDigits digits or more.
func (r *resolver) accepts(repo, commit string) bool {
	if r.commit == "" {
		return !exists(r.namedPath(repo, commit))
	}
	return strings.HasPrefix(commit, r.commit) || strings.HasPrefix(r.commit, commit)
}

// snapshots lists those that the model's name may stand for.
func (r *resolver) snapshots(repo string) []hub.Snapshot {
	return slices.DeleteFunc(r.Hub.Snapshots(repo), func(s hub.Snapshot) bool {
		isHead := s.IsMain && r.commit == ""
		return !isHead && !r.accepts(repo, s.Commit)
	})
}

// noteRevision records by which name a revision was listed, before any of its files arrive.
func (r *resolver) noteRevision(revision *hub.Revision) error {
	path := r.namedPath(revision.Repo, revision.Commit)
	if !revision.IsNamed {
		os.Remove(path) // if it stays, the hub is asked again
		return nil
	}
	if exists(path) || r.hasFilesOf(revision) { // which without a note came from main
		return nil
	}
	if err := wholefile.WriteBytes(path, nil); err != nil && !exists(path) {
		return fmt.Errorf("cannot write to --cache-dir: %w", err)
	}
	return nil
}

// hasFilesOf reports whether the caches have a snapshot, a pin or a conversion of a revision.
func (r *resolver) hasFilesOf(revision *hub.Revision) bool {
	entries, _ := os.ReadDir(revision.PartsDir)
	isOfIt := func(entry os.DirEntry) bool { return strings.HasPrefix(entry.Name(), revision.Commit[:revisionDigits]) }
	return exists(r.Hub.Dir(revision)) || slices.ContainsFunc(entries, isOfIt)
}

func (r *resolver) namedPath(repo, commit string) string {
	return filepath.Join(r.cacheFolder(repo), "named-"+commit[:revisionDigits]+"-v1.txt")
}
