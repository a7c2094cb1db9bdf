package checkpoint

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/gguf"
	"github.com/sluice/sluice/internal/wholefile"
)

// conversionVersion is part of a converted model's file name. Raise it when the output changes.
const conversionVersion = 1

// source is a checkpoint folder, and what the model is called.
type source struct{ dir, name string }

// describe reads and checks all of a checkpoint but its weights.
func describe(dir string) (*config, gguf.Metadata, error) {
	c, err := readConfig(dir)
	if err != nil {
		return nil, nil, err
	}
	m := gguf.Metadata{}
	c.describe(m)
	v, err := readVocabulary(dir, c.Vocab, m)
	if err != nil {
		return nil, nil, err
	}
	return c, m, describeGeneration(dir, c, v, m)
}

// convert writes the checkpoint to the GGUF file at path, whole or not at all.
func (r *resolver) convert(ctx context.Context, from source, path string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("convert %s: %w", from.dir, err)
		}
	}()
	c, metadata, err := describe(from.dir)
	if err != nil {
		return err
	}
	metadata["general.type"] = "model"
	metadata["general.name"] = from.name
	metadata["general.file_type"] = r.recipe.fileType
	metadata["general.quantization_version"] = uint32(2)
	w, err := openWeights(from.dir)
	if err != nil {
		return err
	}
	defer w.close()
	copies, err := plan(c, w, r.recipe)
	if err != nil {
		return err
	}
	header := &gguf.Header{Metadata: metadata}
	for _, c := range copies {
		header.Tensors = append(header.Tensors, c.to)
	}
	return wholefile.Write(path, func(file io.Writer) error {
		out, err := gguf.NewWriter(file, header)
		if err != nil {
			return err
		}
		var total int64
		for _, t := range header.Tensors {
			total += t.Bytes
		}
		task := r.Progress.Bytes(fmt.Sprintf("converting %s to %s", filepath.Base(from.name), r.recipe.name), total)
		defer task.End()
		if err := copyTensors(ctx, out, copies, task); err != nil {
			return err
		}
		return out.Close()
	})
}

// plan matches the tensors that the model needs with those that the checkpoint has.
func plan(c *config, w *weights, r recipe) ([]tensorCopy, error) {
	unused := maps.Clone(w.tensors)
	var copies []tensorCopy
	for _, m := range c.mappings() {
		i := slices.IndexFunc(m.sources, func(name string) bool { return w.tensors[name].file != nil })
		if i < 0 {
			return nil, fmt.Errorf("tensor %s is missing; check that the weights belong to this %s", m.sources[0], configFile)
		}
		name, want := m.sources[i], m.shape
		from := w.tensors[name]
		delete(unused, name)
		if m.sourceShape != nil {
			want = m.sourceShape
		}
		if !from.isFloat {
			return nil, fmt.Errorf("tensor %s has the type %q, which is not supported; use a checkpoint in BF16, F16 or F32", name, from.dtype)
		}
		if !slices.Equal(from.shape, want) {
			return nil, fmt.Errorf("tensor %s has the shape %v, but %s implies %v; check that they belong together", name, from.shape, configFile, want)
		}
		to := gguf.Tensor{Name: m.name + ".weight", Shape: slices.Clone(m.shape), Type: r.typeOf(m, from.kind, c.Layers)}
		slices.Reverse(to.Shape)
		copies = append(copies, tensorCopy{from: from, to: to, sourceRow: m.sourceRow})
	}
	for _, name := range slices.Sorted(maps.Keys(unused)) {
		// Some checkpoints store a tied head twice, or RoPE's frequencies. Anything else would matter.
		if name != headSource && !strings.HasSuffix(name, ".rotary_emb.inv_freq") {
			return nil, fmt.Errorf("tensor %q is no part of a supported %s model; use a model without it", name, c.ModelType)
		}
	}
	return copies, nil
}
