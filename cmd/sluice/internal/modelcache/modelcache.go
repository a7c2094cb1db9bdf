// Package modelcache lists, checks and deletes what is stored for models: downloads in Hugging Face's cache, and all
// that Sluice makes of them in its own. It deletes only in the latter, and only files whose names Sluice gives.
package modelcache

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub"
)

// Kind says what an entry is.
type Kind string

// The kinds.
const (
	Download   Kind = "download"
	OwnFile    Kind = "file" // a GGUF file that the user names, and that is in neither cache
	Conversion Kind = "conversion"
	Part       Kind = "part" // some layers of a download or a conversion
	Projector  Kind = "projector"
	Pack       Kind = "pack"
	Profile    Kind = "profile"
	Partial    Kind = "partial"
	KV         Kind = "kv"
	note       Kind = "note" // locks and the like, which are deleted but not shown
)

// Entry is files that are made and deleted together.
type Entry struct {
	Kind Kind `json:"kind"`
	// Quant and Revision are those of the conversion that the entry belongs to. A download has only a revision.
	Quant    string `json:"quant,omitempty"`
	Revision string `json:"revision,omitempty"`
	// Layers are those that a part holds, such as "0-11". A part of a checkpoint does not tell.
	Layers string `json:"layers,omitempty"`
	// Bytes leaves out the files that an earlier entry has counted.
	Bytes int64    `json:"bytes"`
	Paths []string `json:"paths"`
	// IsRemovable is false outside Sluice's own cache.
	IsRemovable bool `json:"removable"`

	isDownload bool
	// guards are the files by which another process shows that it uses or writes the entry.
	guards []string
}

// Model is all that is stored under one name.
type Model struct {
	Name    string  `json:"name"`
	Entries []Entry `json:"entries"`

	isOrphan bool   // it is made from a model that is in neither cache
	whole    *Model // that it is a part of, if a path has named that part
}

// Cache is what was stored when it was read.
type Cache struct {
	dir, realDir string
	hub          *hub.Client
	models       []Model
	others       []Model         // of no model that is here
	counted      map[string]bool // by real path
}

// PrefixCache is the name of the KV on disk. All models share it, and a page does not tell whose it is.
const PrefixCache = "prefix-cache"

// The names that packages experts and kv give their files.
var (
	fingerprintName = regexp.MustCompile(`^[0-9a-f]{8}\+[0-9a-f]{16}$`)
	expertsName     = regexp.MustCompile(`^(?:(experts(?:-\d+-\d+)?\.pack|profile\.json(?:\.classifier|\.clusters)?)(\.lock|\.\d+\.partial)?|use\.lock)$`)
	pageName        = regexp.MustCompile(`^[0-9a-f]+\.page$`)
)

// Read finds all that is stored. Of a model it reads only what its fingerprint takes, and it uses no network.
func Read(dir string, client *hub.Client) (*Cache, error) {
	if _, err := os.ReadDir(dir); err != nil && !os.IsNotExist(err) {
		return nil, fmt.Errorf("--cache-dir: %w", err)
	}
	c := &Cache{dir: dir, realDir: realPath(dir), hub: client, counted: map[string]bool{}}
	folders, _ := os.ReadDir(filepath.Join(dir, "experts"))
	unclaimed := map[string]bool{} // by fingerprint
	for _, folder := range folders {
		unclaimed[folder.Name()] = true
	}
	for _, stored := range slices.Concat(checkpoint.Downloads(client), checkpoint.Fetched(dir, client), checkpoint.Conversions(dir)) {
		entry := c.entryOf(stored)
		if entry.isDownload && entry.Bytes == 0 {
			continue // a later revision has the same files
		}
		var fingerprint string
		if entry.Kind == Part || len(unclaimed) > 0 {
			fingerprint, entry.Layers = identify(stored)
		}
		entries := []Entry{entry}
		if unclaimed[fingerprint] {
			entries = append(entries, c.expertEntries(fingerprint, entry)...)
			delete(unclaimed, fingerprint)
		}
		c.add(stored.Model, entries)
	}
	slices.SortStableFunc(c.models, func(a, b Model) int { return cmp.Compare(a.Name, b.Name) })

	for _, folder := range folders {
		if name := folder.Name(); unclaimed[name] && fingerprintName.MatchString(name) {
			c.others = append(c.others, Model{Name: "experts/" + name, Entries: c.expertEntries(name, Entry{}), isOrphan: true})
		}
	}
	if pages := filesIn(filepath.Join(dir, "prefixes"), pageName); pages != nil {
		c.others = append(c.others, Model{Name: PrefixCache, Entries: []Entry{c.measured(Entry{Kind: KV, Paths: pages})}})
	}
	return c, nil
}

func (c *Cache) add(name string, entries []Entry) {
	i := slices.IndexFunc(c.models, func(m Model) bool { return m.Name == name })
	if i < 0 {
		i, c.models = len(c.models), append(c.models, Model{Name: name})
	}
	c.models[i].Entries = append(c.models[i].Entries, entries...)
}

func (c *Cache) entryOf(s checkpoint.Stored) Entry {
	kinds := map[checkpoint.Role]Kind{
		checkpoint.Weights: Conversion, checkpoint.ImageEncoder: Projector, checkpoint.Unfinished: Partial,
		checkpoint.Layers: Part, checkpoint.Pack: Pack, checkpoint.Note: note,
	}
	e := Entry{Kind: kinds[s.Role], Quant: s.Quant, Revision: s.Revision, Paths: s.Paths, isDownload: s.IsInHub}
	switch {
	case s.Conversion != "":
		e.guards = append(guardsOfPartial(s.Conversion+checksum.PartialSuffix), s.Conversion, s.Conversion+".lock", s.Conversion+".pack.lock")
	case !e.isDownload:
		e.guards = guardsOfPartial(s.Paths...)
	case e.Kind == Conversion:
		e.Kind, e.guards = Download, s.Paths[:1]
	}
	return c.measured(e)
}

// expertEntries returns the pack and the profile that were made from a model's file.
func (c *Cache) expertEntries(fingerprint string, model Entry) (entries []Entry) {
	dir := filepath.Join(c.dir, "experts", fingerprint)
	paths := map[Kind][]string{}
	for _, path := range filesIn(dir, expertsName) {
		kind := Profile
		switch match := expertsName.FindStringSubmatch(filepath.Base(path)); {
		case filepath.Ext(path) == ".lock":
			kind = note
		case match[2] != "":
			kind = Partial
		case filepath.Ext(match[1]) == ".pack":
			kind = Pack
		}
		paths[kind] = append(paths[kind], path)
	}
	guards := slices.Concat(model.guards, paths[Pack], paths[note], []string{filepath.Join(dir, "experts.pack.lock"), filepath.Join(dir, "use.lock")})
	for _, kind := range []Kind{Pack, Profile, Partial, note} {
		if paths[kind] != nil {
			entries = append(entries, c.measured(Entry{Kind: kind, Quant: model.Quant, Revision: model.Revision, Paths: paths[kind], guards: guards}))
		}
	}
	return entries
}

// measured fills in the entry's size, and whether it may be deleted. A link in Sluice's cache counts as itself, not as its target.
func (c *Cache) measured(e Entry) Entry {
	_, isInside := c.inside(e.Paths[0])
	e.IsRemovable = isInside && !e.isDownload && e.Kind != OwnFile
	for _, path := range e.Paths {
		if !e.IsRemovable {
			path = realPath(path)
		}
		if info, err := os.Lstat(path); err == nil && !c.counted[path] {
			c.counted[path] = true
			e.Bytes += storedBytes(path, info)
		}
	}
	return e
}

// inside returns a file's place below Sluice's cache, unless a link to a folder leads out of that.
func (c *Cache) inside(path string) (relative string, ok bool) {
	relative, err := filepath.Rel(c.realDir, filepath.Join(realPath(filepath.Dir(path)), filepath.Base(path)))
	return relative, err == nil && filepath.IsLocal(relative)
}

// realPath is absolute and has no links, as far as the file exists.
func realPath(path string) string {
	absolute, _ := filepath.Abs(path) // fails only without a working folder
	resolved, _ := filepath.EvalSymlinks(absolute)
	return cmp.Or(resolved, absolute)
}

func filesIn(dir string, name *regexp.Regexp) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() && name.MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

func fingerprintOf(path string) (string, error) {
	file, err := gguf.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return file.Fingerprint()
}

// shown returns the entries that a user should see.
func (m Model) shown() []Entry {
	return slices.DeleteFunc(slices.Clone(m.Entries), func(e Entry) bool { return e.Kind == note })
}

// bytesOf sums the entries that count.
func bytesOf(models []Model, counts func(Entry) bool) (bytes int64) {
	for _, m := range models {
		for _, e := range m.shown() {
			if counts(e) {
				bytes += e.Bytes
			}
		}
	}
	return bytes
}

func anyEntry(Entry) bool { return true }
