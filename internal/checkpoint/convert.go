package checkpoint

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// conversionVersion is part of a converted model's file name. Raise it when the header or the tensors change.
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

// conversion is a checkpoint that is ready to be copied. Its weights must be closed.
type conversion struct {
	header  *gguf.Header
	copies  []tensorCopy
	weights *weights
}

// prepare lays out a checkpoint's GGUF file. Of the weights, which it gets from open, it reads only the headers.
func (r *resolver) prepare(from source, open gguf.Opener) (*conversion, error) {
	c, metadata, err := describe(from.dir)
	if err != nil {
		return nil, err
	}
	metadata["general.type"] = "model"
	metadata["general.name"] = from.name
	metadata["general.file_type"] = r.recipe.fileType
	metadata["general.quantization_version"] = uint32(2)
	w, err := openWeights(from.dir, open)
	if err != nil {
		return nil, err
	}
	copies, err := plan(c, w, r.recipe)
	if err != nil {
		w.close()
		return nil, err
	}
	header := &gguf.Header{Metadata: metadata}
	for _, c := range copies {
		header.Tensors = append(header.Tensors, c.to)
	}
	return &conversion{header, copies, w}, nil
}

// convert writes the checkpoint to the GGUF file at path, whole or not at all.
func (r *resolver) convert(ctx context.Context, from source, path string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("convert %s: %w", from.dir, err)
		}
	}()
	if err := r.verifyCheckpoint(ctx, from.dir); err != nil {
		return err
	}
	c, err := r.prepare(from, openIn(from.dir))
	if err != nil {
		return err
	}
	defer c.weights.close()
	return gguf.WriteFile(path, c.header, func(out *gguf.Writer) error {
		var total int64
		for _, t := range c.header.Tensors {
			total += t.Bytes
		}
		task := r.Progress.Bytes(fmt.Sprintf("converting %s to %s", filepath.Base(from.name), r.recipe.name), total)
		defer task.End()
		return copyTensors(ctx, out, c.copies, task)
	})
}

// plan matches the tensors that the model needs with those that the checkpoint has.
func plan(c *config, w *weights, r recipe) ([]tensorCopy, error) {
	unused := maps.Clone(w.tensors)
	var copies []tensorCopy
	for _, m := range c.mappings() {
		from, sourceRow, err := m.find(w.tensors, unused)
		if err != nil {
			return nil, err
		}
		to := gguf.Tensor{Name: m.name, Shape: slices.Clone(m.shape), Type: r.typeOf(m, from[0].kind, c.Layers)}
		if !strings.HasSuffix(to.Name, ".bias") {
			to.Name += ".weight"
		}
		slices.Reverse(to.Shape)
		copies = append(copies, tensorCopy{from: from, to: to, sourceRow: sourceRow})
	}
	for _, name := range slices.Sorted(maps.Keys(unused)) {
		// Some checkpoints store a tied head twice, or RoPE's frequencies. Anything else would matter.
		if name != headSource && !strings.HasSuffix(name, ".rotary_emb.inv_freq") {
			return nil, fmt.Errorf("tensor %q is no part of a supported %s model; use a model without it", name, c.ModelType)
		}
	}
	return copies, nil
}

// find returns the mapping's sources with the order of their rows, and takes them out of unused.
func (m mapping) find(tensors, unused map[string]stored) (from []stored, sourceRow func(int) int, err error) {
	i := slices.IndexFunc(m.sources, func(name string) bool { return tensors[name].file != nil })
	switch {
	case m.computed != nil:
		return []stored{{file: bytes.NewReader(m.computed), kind: gguf.F32}}, nil, nil
	case i < 0 && m.perExpert != "":
		from, err = m.findEachExpert(tensors, unused)
		return from, nil, err
	case m.sourceShape != nil:
		m.shape = m.sourceShape
	}
	whole, err := take(tensors, unused, m.sources[max(0, i)], m.shape)
	return []stored{whole}, m.sourceRow, err
}

func (m mapping) findEachExpert(tensors, unused map[string]stored) (matrices []stored, err error) {
	for expert := range m.shape[0] {
		name := fmt.Sprintf(m.perExpert, expert)
		matrix, err := take(tensors, unused, name, m.shape[1:])
		if err != nil {
			return nil, err
		}
		matrices = append(matrices, matrix)
		if matrix.kind != matrices[0].kind {
			return nil, fmt.Errorf("tensor %s has another type than the other experts; use a checkpoint with one type", name)
		}
	}
	return matrices, nil
}

func take(tensors, unused map[string]stored, name string, shape []int) (stored, error) {
	t, ok := tensors[name]
	delete(unused, name)
	switch {
	case !ok:
		return t, fmt.Errorf("tensor %s is missing; check that the weights belong to this %s", name, configFile)
	case !t.isFloat:
		return t, fmt.Errorf("tensor %s has the type %q, which is not supported; use a checkpoint in BF16, F16 or F32",
			name, t.dtype)
	case !slices.Equal(t.shape, shape):
		return t, fmt.Errorf("tensor %s has the shape %v, but %s implies %v; check that they belong together",
			name, t.shape, configFile, shape)
	}
	return t, nil
}
