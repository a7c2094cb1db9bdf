package synth

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/progress"
)

// blueprint is a file's header, and how to draw its tensors.
type blueprint struct {
	architecture   string
	hidden, layers int
	metadata       gguf.Metadata
	tensors        []tensor
	wantsHead      bool

	layer int // that tensors are being added to, or -1
}

type tensor struct {
	gguf.Tensor
	role        string // the name without its layer
	layer       int
	isQuantized bool
	spread
	fixed any // if not nil, a slice of the values themselves
}

// newBlueprint adds to metadata, which holds the tokenizer.
func newBlueprint(architecture string, hidden, layers int, metadata gguf.Metadata) *blueprint {
	b := &blueprint{architecture: architecture, hidden: hidden, layers: layers, metadata: metadata, layer: -1}
	metadata["general.architecture"] = architecture
	b.set(gguf.Metadata{"block_count": layers, "embedding_length": hidden})
	return b
}

// set adds settings of the architecture. Numbers get the 32 bits that llama.cpp wants.
func (b *blueprint) set(settings gguf.Metadata) {
	for key, value := range settings {
		switch v := value.(type) {
		case int:
			value = uint32(v)
		case float64:
			value = float32(v)
		}
		b.metadata[b.architecture+"."+key] = value
	}
}

// eachLayer yields the layers' numbers. What the loop adds belongs to that layer.
func (b *blueprint) eachLayer(yield func(int) bool) {
	for b.layer = 0; b.layer < b.layers && yield(b.layer); {
		b.layer++
	}
	b.layer = -1
}

// byLayer returns a setting that has a value for each layer, and for any prediction head.
func byLayer[T any](b *blueprint, of func(layer int) T) (values []T) {
	for layer := range b.layers {
		values = append(values, of(layer))
	}
	if b.wantsHead {
		values = append(values, of(b.layers))
	}
	return values
}

// add adds a tensor of F32, and returns it until the next is added. Shapes have the columns first.
func (b *blueprint) add(role string, draw spread, shape ...int) *tensor {
	name := role
	if b.layer >= 0 {
		name = fmt.Sprintf("blk.%d.%s", b.layer, role)
	}
	b.tensors = append(b.tensors, tensor{Tensor: gguf.Tensor{Name: name, Shape: shape}, role: role, layer: b.layer, spread: draw})
	return &b.tensors[len(b.tensors)-1]
}

// exactMatrix adds a matrix whose output is gain times the size of its input.
func (b *blueprint) exactMatrix(name string, gain float64, shape ...int) *tensor {
	return b.add(name+".weight", spread{0, gain / math.Sqrt(float64(shape[0]))}, shape...)
}

func (b *blueprint) matrix(name string, gain float64, shape ...int) {
	b.exactMatrix(name, gain, shape...).isQuantized = true
}

// halfMatrix adds one that llama-quantize leaves in the checkpoint's 16 bits.
func (b *blueprint) halfMatrix(name string, gain float64, shape ...int) {
	b.exactMatrix(name, gain, shape...).Type = gguf.BF16
}

func (b *blueprint) norm(name string, gain float64, size int) {
	b.add(name+".weight", spread{gain, gain / 10}, size)
}

// attention, feedForward and experts add a block whose last matrix has the given gain.
func (b *blueprint) attention(queries, keys int, gain float64) {
	b.matrix("attn_q", 1, b.hidden, queries)
	b.matrix("attn_k", 1, b.hidden, keys)
	b.matrix("attn_v", 1, b.hidden, keys)
	b.matrix("attn_output", gain, queries, b.hidden)
}

func (b *blueprint) feedForward(suffix string, size int, gain float64, copies ...int) {
	b.matrix("ffn_gate"+suffix, 1, append([]int{b.hidden, size}, copies...)...)
	b.matrix("ffn_up"+suffix, 1, append([]int{b.hidden, size}, copies...)...)
	b.matrix("ffn_down"+suffix, gain, append([]int{size, b.hidden}, copies...)...)
}

func (b *blueprint) experts(size, count int, gain float64) {
	b.exactMatrix("ffn_gate_inp", 1, b.hidden, count)
	b.feedForward("_exps", size, gain, count)
}

// predictionHead adds a block after the last layer. addLayer may give it norms of its own for its input and its output.
func (b *blueprint) predictionHead(addLayer func()) {
	b.set(gguf.Metadata{"block_count": b.layers + 1, "nextn_predict_layers": 1})
	b.layer = b.layers
	addLayer()
	b.norm("nextn.enorm", 1, b.hidden)
	b.matrix("nextn.eh_proj", 1, 2*b.hidden, b.hidden)
	if !slices.ContainsFunc(b.tensors, func(t tensor) bool { return t.role == "nextn.hnorm.weight" }) {
		b.norm("nextn.hnorm", 1, b.hidden)
		b.norm("nextn.shared_head_norm", 2, b.hidden)
	}
	b.layer = -1
}

// quantize asks for the type of each matrix but the exact ones, in their order.
func (b *blueprint) quantize(typeOf func(tensor) gguf.Type) {
	for i, t := range b.tensors {
		if t.isQuantized {
			b.tensors[i].Type = typeOf(t)
		}
	}
}

func (b *blueprint) header() *gguf.Header {
	header := &gguf.Header{Metadata: b.metadata}
	for _, t := range b.tensors {
		header.Tensors = append(header.Tensors, t.Tensor)
	}
	return header
}

func (b *blueprint) write(ctx context.Context, path string, seed uint64, reporter progress.Reporter) error {
	header := b.header()
	return gguf.WriteFile(path, header, func(out *gguf.Writer) error {
		task := reporter.Bytes("generating", out.Bytes())
		defer task.End()
		values := newValueSource(seed)
		for i, t := range b.tensors {
			t.Tensor = header.Tensors[i] // with its size and offset
			if err := cmp.Or(ctx.Err(), values.write(out, t)); err != nil {
				return err
			}
			task.Set(t.Offset + t.Bytes)
		}
		return nil
	})
}
