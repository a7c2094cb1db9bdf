package modelcache

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/hub"
	"github.com/sluice/sluice/internal/text/spelling"
)

// Runnable returns the names that --model takes with no download. It opens no model.
func Runnable(dir string, client *hub.Client) (names []string) {
	for _, stored := range slices.Concat(checkpoint.Downloads(client), checkpoint.Conversions(dir)) {
		if stored.Role == checkpoint.Weights && isModelName(stored.Model) {
			names = append(names, stored.Model)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// isModelName is false for the last name of a folder whose path is not known.
func isModelName(name string) bool { return strings.ContainsAny(name, `/\`) }

// All returns the models, and then what belongs to none.
func (c *Cache) All() []Model { return slices.Concat(c.models, c.others) }

// Names returns what [Cache.Find] takes.
func (c *Cache) Names() (names []string) {
	for _, m := range c.All() {
		if len(m.shown()) > 0 {
			names = append(names, m.Name)
		}
	}
	return names
}

// Orphans returns the packs and profiles of models that are in neither cache.
func (c *Cache) Orphans() []Model {
	return slices.DeleteFunc(slices.Clone(c.others), func(m Model) bool { return !m.isOrphan })
}

// Find returns the models that the names stand for, each once. A repository's name stands for all its tags too. The
// path of a GGUF file stands for it, and for what was made from it.
func (c *Cache) Find(names []string) (found []Model, err error) {
	for _, name := range names {
		matches := c.named(name)
		if info, statErr := os.Stat(name); statErr == nil && info.Mode().IsRegular() {
			matches = []Model{c.ofFile(name)}
		}
		if len(matches) == 0 && len(c.Names()) == 0 {
			return nil, fmt.Errorf("there is no model %q, nor any other, in %s", name, c.dir)
		}
		if len(matches) == 0 {
			return nil, c.notFound(name)
		}
		for _, m := range matches {
			if !slices.ContainsFunc(found, func(other Model) bool { return other.Name == m.Name }) {
				found = append(found, m)
			}
		}
	}
	return found, nil
}

// TagError says that a name has a conversion's quantization where a download has its tag.
type TagError struct {
	Model string // as a word for the shell
	Quant string
}

func (e *TagError) Error() string {
	return fmt.Sprintf("the %s of %s is a conversion, and only a downloaded GGUF file has a tag", e.Quant, e.Model)
}

// notFound suggests only a name that stands for what was asked for, and for no more: the next command may delete it.
func (c *Cache) notFound(name string) error {
	model, tag := checkpoint.WithoutHost(name), ""
	if i := strings.LastIndex(model, ":"); i >= 0 && !isModelName(model[i:]) {
		model, tag = model[:i], model[i:]
	}
	if len(c.named(model)) == 0 {
		model = c.corrected(model)
	}
	if model != "" && len(c.named(model+tag)) > 0 {
		return fmt.Errorf("there is no model %q in the cache; did you mean %q? 'sluice models list' shows all", name, model+tag)
	}
	for _, m := range c.named(model) {
		for _, e := range m.Entries {
			if (e.Kind == Conversion || e.Kind == Part) && e.Quant != "" && strings.EqualFold(":"+e.Quant, tag) {
				return &TagError{shellWord(m.Name), e.Quant}
			}
		}
	}
	return fmt.Errorf("there is no model %q in the cache; 'sluice models list' shows all", name)
}

// corrected returns the name, without a tag, that was misspelt or given without its owner or folder. It is "" if there is none.
func (c *Cache) corrected(name string) string {
	var names []string
	for _, own := range c.Names() {
		if repo, _, _ := strings.Cut(own, ":"); hub.IsRepo(repo) {
			own = repo
		}
		names = append(names, own)
	}
	if i := slices.IndexFunc(names, func(own string) bool { return strings.EqualFold(filepath.Base(own), name) }); i >= 0 {
		return names[i]
	}
	return spelling.Corrected(name, names)
}

func (c *Cache) named(name string) []Model {
	repo, tag, hasTag := strings.Cut(checkpoint.WithoutHost(name), ":")
	path, _ := filepath.Abs(name)
	return slices.DeleteFunc(c.All(), func(m Model) bool {
		itsRepo, itsTag, _ := strings.Cut(m.Name, ":")
		isOfRepo := hub.IsRepo(repo) && repo == itsRepo && (!hasTag || tag != "" && strings.EqualFold(tag, itsTag))
		return name == "" || m.Name != name && m.Name != path && !isOfRepo
	})
}

// ofFile returns a GGUF file or a pack, with what was made from it.
func (c *Cache) ofFile(path string) Model {
	// Not by the file's real path: a link to a conversion, or the target of a link in the cache, is the user's own.
	place, isInside := c.inside(path)
	for _, m := range c.All() {
		for _, e := range m.Entries {
			isIt := slices.ContainsFunc(e.Paths, func(own string) bool {
				its, _ := c.inside(own)
				return e.isDownload && realPath(own) == realPath(path) || isInside && its == place
			})
			switch {
			case !isIt:
			case e.Kind == Download:
				return m
			case e.Kind == Conversion:
				isOfOther := func(other Entry) bool { return other.Quant != e.Quant || other.Revision != e.Revision }
				return Model{Name: path, Entries: slices.DeleteFunc(slices.Clone(m.Entries), isOfOther), whole: &m}
			case e.Kind == Projector || e.Kind == Pack || e.Kind == Part:
				return Model{Name: path, Entries: []Entry{e}, whole: &m}
			}
		}
	}
	file := c.measured(Entry{Kind: OwnFile, Paths: []string{path}, guards: []string{path}})
	m := Model{Name: path, Entries: []Entry{file}}
	fingerprint, _ := fingerprintOf(path) // a file that is no model has nothing made from it
	for _, orphan := range c.Orphans() {
		if orphan.Name == "experts/"+fingerprint {
			for _, e := range orphan.Entries {
				e.guards = slices.Concat(e.guards, file.guards)
				m.Entries = append(m.Entries, e)
			}
		}
	}
	return m
}
