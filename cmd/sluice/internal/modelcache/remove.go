package modelcache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/host/wholefile"
)

// Parts returns the words that narrow a [Removal]: the quantizations, and some kinds.
func Parts() []string {
	return append(checkpoint.Quants(), string(Pack), string(Profile), string(Part), string(Partial))
}

// Removal is what is about to be deleted.
type Removal struct {
	cache   *Cache
	deleted []Model
	kept    []Model
}

// Plan chooses what to delete of the models. parts are some of [Parts], or none for all. A conversion takes with it all
// that was made from it.
func (c *Cache) Plan(models []Model, parts []string) *Removal {
	r := &Removal{cache: c}
	planned := map[string]bool{} // two names may stand for one file
	for _, m := range models {
		deleted, kept := Model{Name: m.Name}, Model{Name: m.Name}
		for _, e := range m.Entries {
			switch {
			case planned[e.Paths[0]] || len(parts) > 0 && !slices.Contains(parts, e.Quant) && !slices.Contains(parts, string(e.Kind)):
			case e.IsRemovable:
				deleted.Entries = append(deleted.Entries, e)
			default:
				kept.Entries = append(kept.Entries, e)
			}
			planned[e.Paths[0]] = true
		}
		r.deleted, r.kept = append(r.deleted, deleted), append(r.kept, kept)
	}
	return r
}

// IsEmpty reports whether there is nothing to delete.
func (r *Removal) IsEmpty() bool {
	return !slices.ContainsFunc(r.deleted, func(m Model) bool { return len(m.Entries) > 0 })
}

// Size is the space that it frees.
func (r *Removal) Size() string { return size(bytesOf(r.deleted, anyEntry)) }

// String says what will be deleted, and what will stay.
func (r *Removal) String() string {
	var out strings.Builder
	out.WriteString(tableOf("To delete", r.deleted))
	for _, m := range r.kept {
		for _, e := range m.shown() {
			why := "it is outside Sluice's cache, at " + printable(realPath(e.Paths[0]))
			if e.isDownload {
				repo, _, _ := strings.Cut(m.Name, ":")
				why = "other tools share Hugging Face's cache.\n  To delete all downloads of this repository, delete " + r.cache.hub.RepoDir(repo)
			}
			fmt.Fprintf(&out, "Kept: the %s of %s (%s), since %s\n", m.label(e), printable(m.Name), size(e.Bytes), why)
		}
	}
	return out.String()
}

// Check refuses what another process uses or writes.
func (r *Removal) Check() error {
	for _, m := range r.deleted {
		for _, e := range m.Entries {
			if i := slices.IndexFunc(e.guards, wholefile.IsBusy); i >= 0 {
				return fmt.Errorf("nothing was deleted: another process is using or writing %s (%s); stop it, and try again", m.Name, e.guards[i])
			}
		}
	}
	return nil
}

// Do deletes the files, and the folders that this leaves empty. It checks again first, since the user may have taken a while to agree.
func (r *Removal) Do() error {
	if err := r.Check(); err != nil {
		return err
	}
	root, err := os.OpenRoot(r.cache.realDir) // which follows no link out of the cache, even one that has appeared since
	if err != nil {
		return err
	}
	defer root.Close()
	for _, m := range r.deleted {
		for _, e := range m.Entries {
			for _, path := range e.Paths {
				relative, _ := r.cache.inside(path)
				if err := root.Remove(relative); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return fmt.Errorf("delete in %s: %w", r.cache.dir, err)
				}
				if e.Kind != KV { // whose folder is private, and may be in use
					_ = root.Remove(filepath.Dir(relative)) // fails unless it is empty
				}
			}
		}
	}
	return nil
}
