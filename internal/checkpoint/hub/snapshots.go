package hub

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

// Snapshot is a folder with those files of one commit that are present.
type Snapshot struct {
	Commit, Dir string
	IsMain      bool // refs/main names it
}

// Snapshots lists the commits of repo's main branch that have files in the cache: the one that was
// last seen as its head, then the others, the last fetched first. Any download moves refs/main, so a
// model may lie in an earlier one. Those of other branches and tags are left out. It uses no network.
func (c *Client) Snapshots(repo string) (snapshots []Snapshot) {
	main, ofOtherRefs := c.ref(repo, "main"), map[string]bool{}
	_ = fs.WalkDir(os.DirFS(c.path(repo, "refs")), ".", func(name string, _ fs.DirEntry, _ error) error {
		ofOtherRefs[c.ref(repo, name)] = true
		return nil
	})
	entries, _ := os.ReadDir(c.path(repo, "snapshots"))
	fetched := map[string]time.Time{}
	for _, entry := range entries {
		commit := entry.Name()
		info, err := entry.Info()
		if err == nil && sha1Pattern.MatchString(commit) && (commit == main || !ofOtherRefs[commit]) {
			fetched[commit] = info.ModTime()
			snapshots = append(snapshots, Snapshot{commit, c.path(repo, "snapshots", commit), commit == main})
		}
	}
	fetched[main] = time.Unix(1<<40, 0) // so that it comes first
	slices.SortStableFunc(snapshots, func(a, b Snapshot) int { return fetched[b.Commit].Compare(fetched[a.Commit]) })
	return snapshots
}

// ref returns the commit that a branch or tag was last seen at, or "".
func (c *Client) ref(repo, name string) string {
	commit, _ := os.ReadFile(c.path(repo, "refs", name))
	return strings.TrimSpace(string(commit))
}
