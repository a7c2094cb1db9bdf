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
	v, err := readVocabulary(dir, c, m)
	if err == nil && !c.isBERT() {
		err = describeGeneration(dir, c, v, m)
	}
	if err == nil && c.embeds {
		err = describePooling(dir, c, m)
	}
	return c, m, err
}

// layout is a GGUF file that is yet to be written.
type layout struct {
	header *gguf.Header
	copies []tensorCopy
}

// conversion is a checkpoint that is ready to be copied. Its weights must be closed.
type conversion struct {
	layout
	projector layout // its header is nil if the model has no image encoder
	weights   *weights
}

// prepare lays out a checkpoint's GGUF files. Of the weights, which it gets from open, it reads only the headers.
func (r *resolver) prepare(from source, open gguf.Opener) (*conversion, error) {
	c, metadata, err := describe(from.dir)
	if err != nil {
		return nil, err
	}
	metadata["general.type"] = "model"
	w, err := openWeights(from.dir, open)
	if err != nil {
		return nil, err
	}
	result := &conversion{weights: w}
	if err := result.plan(from, c, metadata, r.recipe); err != nil {
		w.close()
		return nil, err
	}
	return result, nil
}

// convert writes the checkpoint to the GGUF file at path, whole or not at all. An image encoder is written first, beside it.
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
	name := filepath.Base(from.name)
	if c.projector.header != nil {
		if err := r.write(ctx, c.projector, ownProjector(path), "converting the image encoder of "+name); err != nil {
			return err
		}
	}
	return r.write(ctx, c.layout, path, fmt.Sprintf("converting %s to %s", name, r.recipe.name))
}

func (r *resolver) write(ctx context.Context, l layout, path, status string) error {
	return gguf.WriteFile(path, l.header, func(out *gguf.Writer) error {
		var total int64
		for _, t := range l.header.Tensors {
			total += t.Bytes
		}
		task := r.Progress.Bytes(status, total)
		defer task.End()
		return copyTensors(ctx, out, l.copies, task)
	})
}

// plan matches the tensors that the model needs with those that the checkpoint has.
func (to *conversion) plan(from source, c *config, metadata gguf.Metadata, r recipe) (err error) {
	tensors := map[string]stored{}
	for name, t := range to.weights.tensors {
		tensors[c.usualName(name)] = t
	}
	delete(tensors, "")
	unused := maps.Clone(tensors)
	lay := func(metadata gguf.Metadata, mappings []mapping, r recipe) (layout, error) {
		metadata["general.name"] = from.name
		metadata["general.file_type"] = r.fileType
		metadata["general.quantization_version"] = uint32(2)
		l := layout{header: &gguf.Header{Metadata: metadata}}
		for _, m := range mappings {
			sources, sourceRow, err := m.find(tensors, unused)
			if err != nil {
				return l, err
			}
			t := gguf.Tensor{Name: m.name, Shape: slices.Clone(m.shape), Type: r.typeOf(m, sources[0].kind, c.Layers)}
			if !strings.HasSuffix(t.Name, ".bias") {
				t.Name += ".weight"
			}
			slices.Reverse(t.Shape)
			l.header.Tensors = append(l.header.Tensors, t)
			l.copies = append(l.copies, tensorCopy{from: sources, to: t, sourceRow: sourceRow})
		}
		return l, nil
	}
	if c.vision != nil {
		metadata[hasProjectorKey] = true
		projector, err := c.describeProjector(from.dir)
		if err != nil {
			return err
		}
		to.projector, err = lay(projector, c.projectorMappings(), r.forImages())
		if err != nil {
			return err
		}
	}
	to.layout, err = lay(metadata, c.mappings(), r)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(unused)) {
		// Some checkpoints store a tied head twice, or RoPE's frequencies. Anything else would matter.
		if name != headSource && !strings.HasSuffix(name, ".rotary_emb.inv_freq") {
			return fmt.Errorf("tensor %q is no part of a supported %s model; use a model without it", name, c.ModelType)
		}
	}
	return nil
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
