package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub"
)

// The kinds of mmproj file that Sluice runs, by llama.cpp's names.
const (
	Idefics3 = "idefics3" // SmolVLM
	Qwen3VL  = "qwen3vl_merger"
	Gemma4V  = "gemma4v"
)

// hasProjectorKey marks a conversion that was written together with an mmproj file.
const hasProjectorKey = "general.has_mmproj"

// maxProjectors is the most files in a folder or repository whose headers are read.
const maxProjectors = 64

// ProjectorKind returns the kind of an mmproj file's image encoder.
func ProjectorKind(m gguf.Metadata) string {
	alone, _ := m.Text("clip.projector_type")
	besideAudio, _ := m.Text("clip.vision.projector_type")
	return cmp.Or(besideAudio, alone)
}

// wantedProjector returns the kind of image encoder that a language model may have, or "".
func wantedProjector(model gguf.Metadata) string {
	architecture, _ := model.Text("general.architecture")
	tokens, _ := model.Texts("tokenizer.ggml.tokens")
	if architecture == "llama" && slices.Contains(tokens, "<fake_token_around_image>") {
		return Idefics3
	}
	return map[string]string{"qwen35": Qwen3VL, "qwen35moe": Qwen3VL, "gemma4": Gemma4V}[architecture]
}

// suits reports whether an mmproj file makes rows of the kind and size that a language model takes.
func suits(projector, model gguf.Metadata) bool {
	architecture, _ := model.Text("general.architecture")
	hidden, _ := model.Int(architecture + ".embedding_length")
	made, _ := projector.Int("clip.vision.projection_dim")
	return ProjectorKind(projector) == wantedProjector(model) && made == hidden
}

// ownProjector names the mmproj file that a conversion writes beside a model.
func ownProjector(model string) string { return strings.TrimSuffix(model, ".gguf") + ".mmproj.gguf" }

// projectorsAmong returns the mmproj files, best first. Names have forward slashes. The best shares the most words with the
// model's name, and then has the type that loses nothing in the least room.
func projectorsAmong(names []string, model string) []string {
	words := func(name string) []string {
		name = tagPattern.ReplaceAllString(strings.TrimSuffix(strings.ToLower(path.Base(name)), ".gguf"), "")
		return strings.FieldsFunc(name, func(r rune) bool { return r == '-' || r == '_' })
	}
	shared := func(name string) int {
		return len(slices.DeleteFunc(words(name), func(word string) bool { return !slices.Contains(words(model), word) }))
	}
	preference := func(name string) int {
		tags := tagPattern.FindStringSubmatch(name)
		if tags == nil {
			return -1
		}
		return slices.Index([]string{"F32", "Q8_0", "BF16", "F16"}, strings.ToUpper(tags[1]))
	}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !isGGUFName(name) || !strings.Contains(strings.ToLower(path.Base(name)), "mmproj")
	})
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(shared(b)-shared(a), preference(b)-preference(a), cmp.Compare(a, b))
	})
	return names[:min(len(names), maxProjectors)]
}

// Projector returns the path of the mmproj file that gives a resolved model vision, or "" if it has none. After an error,
// the model is still good for text.
func Projector(model *gguf.File) (string, error) {
	if !model.IsLocal() || wantedProjector(model.Metadata) == "" {
		return "", nil
	}
	dirs := []string{filepath.Dir(model.Path)}
	if parent := filepath.Dir(dirs[0]); filepath.Base(filepath.Dir(parent)) == "snapshots" {
		dirs = append(dirs, parent) // a repository may have a folder for each quantization
	}
	var paths []string
	if own := ownProjector(model.Path); exists(own) {
		paths, dirs = []string{own}, nil
	}
	for _, dir := range dirs {
		names, _ := fs.Glob(os.DirFS(dir), "*")
		for _, name := range projectorsAmong(names, filepath.Base(model.Path)) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return firstSuiting(paths, gguf.Open, model.Metadata)
}

// firstSuiting fails only if none suits, and some could not be read.
func firstSuiting(names []string, open func(name string) (*gguf.File, error), model gguf.Metadata) (found string, failures error) {
	for _, name := range names {
		file, err := open(name)
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		file.Close()
		if suits(file.Metadata, model) {
			return name, nil
		}
	}
	return "", failures
}

// withProjector returns the files to download for a location: its weights, and before them the mmproj file that suits them.
// In that order, a model that is present has its image encoder too.
func (r *resolver) withProjector(ctx context.Context, l location) ([]string, error) {
	if l.gguf == "" || len(l.projectors()) == 0 {
		return l.weights, nil
	}
	var name string
	model, err := r.peek(ctx, l)
	if err == nil {
		model.Close()
		name, err = r.chooseProjector(ctx, l, model.Metadata)
	}
	switch {
	case errors.Is(err, hub.ErrFetch):
		return nil, err
	case err != nil:
		r.Log.Warn("no image encoder is downloaded with this model", "reason", err)
	case name != "":
		return append([]string{name}, l.weights...), nil
	}
	return l.weights, nil
}

func (l location) projectors() []string {
	return projectorsAmong(slices.Collect(maps.Keys(l.revision.Files)), l.weights[0])
}

// chooseProjector returns the name of the revision's mmproj file that suits a model, or "".
func (r *resolver) chooseProjector(ctx context.Context, l location, model gguf.Metadata) (string, error) {
	if wantedProjector(model) == "" {
		return "", nil
	}
	open := func(name string) (*gguf.File, error) {
		if err := r.Hub.DiscardDamaged(ctx, l.revision, name); err != nil {
			return nil, err
		}
		return gguf.OpenWith(func(name string) (io.ReaderAt, int64, error) { return r.Hub.Peek(ctx, l.revision, name) }, name)
	}
	return firstSuiting(l.projectors(), open, model)
}

// lacksProjector reports whether a conversion's mmproj file is gone or, to [Options.Verify], damaged.
func (r *resolver) lacksProjector(ctx context.Context, converted string) bool {
	if own := ownProjector(converted); exists(own) {
		if !r.Verify {
			return false
		}
		_, err := VerifyGGUF(ctx, own, r.Progress)
		return err != nil
	}
	file, err := gguf.Open(converted)
	if err != nil {
		return false // whoever opens the model reports it
	}
	defer file.Close()
	return file.Metadata[hasProjectorKey] == true
}
