package hub

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
)

// Repos lists the repositories of models that have a folder in the cache, whichever tool fetched them.
func (c *Client) Repos() (repos []string) {
	entries, _ := os.ReadDir(c.CacheDir)
	for _, entry := range entries {
		name, isModel := strings.CutPrefix(entry.Name(), folderName(""))
		if repo := strings.Replace(name, "--", "/", 1); isModel && IsRepo(repo) {
			repos = append(repos, repo)
		}
	}
	return repos
}

// RepoDir returns the folder that holds all downloads of a repository.
func (c *Client) RepoDir(repo string) string { return c.path(repo) }

// Unfinished lists the files of a repository whose download has begun and not ended.
func (c *Client) Unfinished(repo string) (paths []string) {
	entries, _ := os.ReadDir(c.path(repo, "blobs"))
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == incompleteSuffix {
			paths = append(paths, c.path(repo, "blobs", entry.Name()))
		}
	}
	return paths
}

// CanVerify reports whether [Client.Verify] has anything to check a file by.
func CanVerify(path string) bool {
	if _, isLinked := blobOf(path); isLinked {
		return true
	}
	file, err := checksum.Open(path, checksum.Refetch)
	if err != nil {
		return true // which Verify reports
	}
	defer file.Close()
	return file.HasTable()
}
