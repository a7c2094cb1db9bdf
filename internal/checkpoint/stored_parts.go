package checkpoint

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub"
)

// fetchedName matches what is written for the ranges of a download: a partial file, its lock, or a pin.
var fetchedName = regexp.MustCompile(`^[0-9a-f]{40,64}(?:` + regexp.QuoteMeta(checksum.PartialSuffix) + `(?:\.lock)?|` +
	regexp.QuoteMeta(hub.PinSuffix) + `(?:\.\d+\.partial)?)$`)

// Fetched lists the ranges of downloads in the folder "models" of a cache. It uses no network.
func Fetched(cacheDir string, client *hub.Client) (all []Stored) {
	folders, _ := os.ReadDir(filepath.Join(cacheDir, modelsFolder))
	for _, folder := range folders {
		if repo := strings.Replace(folder.Name(), "--", "/", 1); hub.IsRepo(repo) {
			all = append(all, fetchedIn(filepath.Join(cacheDir, modelsFolder, folder.Name()), repo, client)...)
		}
	}
	return all
}

func fetchedIn(dir, repo string, client *hub.Client) (all []Stored) {
	isListed := map[string]bool{} // revisions may share a file
	add := func(s Stored, paths ...string) {
		s.Paths = slices.DeleteFunc(paths, func(path string) bool { return isListed[path] })
		for _, path := range s.Paths {
			isListed[path] = true
		}
		if len(s.Paths) > 0 {
			all = append(all, s)
		}
	}
	for _, revision := range hub.Pins(dir) {
		s := Stored{Model: repo, Role: Layers, Revision: revision.Commit[:revisionDigits]}
		add(s, partialFilesOf(revision, safetensorsIn(revision))...)
		models := ggufModels(slices.Sorted(maps.Keys(revision.Files)))
		for _, m := range models {
			s.Model = repo + ":" + m.nameAmong(models)
			s.open = openStoredPart(filepath.Join(client.Dir(revision), m.shards[0]), shardPartials(client, revision, m.shards))
			add(s, partialFilesOf(revision, m.shards)...)
		}
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if s := (Stored{Model: repo, Role: Note}); fetchedName.MatchString(entry.Name()) && !entry.IsDir() {
			if strings.HasSuffix(entry.Name(), checksum.PartialSuffix) { // of a revision that was never pinned
				s.Role = Layers
			}
			add(s, filepath.Join(dir, entry.Name()))
		}
	}
	return all
}

func shardPartials(client *hub.Client, revision *hub.Revision, shards []string) map[string]string {
	partials := map[string]string{}
	for _, shard := range shards {
		partials[filepath.Join(client.Dir(revision), shard)] = revision.PartPath(shard)
	}
	return partials
}

// openStoredPart takes the partial file for each path that a shard of the whole model would have.
func openStoredPart(path string, partials map[string]string) func() (*gguf.File, error) {
	return func() (*gguf.File, error) {
		return gguf.OpenPart(context.Background(), path, func(shard string) (*checksum.Supply, error) {
			if !exists(partials[shard]) {
				return nil, nil
			}
			return &checksum.Supply{Path: partials[shard]}, nil
		})
	}
}
