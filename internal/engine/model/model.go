// Package model is the forward pass of a transformer, written once against a device.
//
// Describe checks a file from its header alone, so that memory can be planned before anything is read.
// Load then puts the weights on a device, and a Pass takes a batch through the layers one at a time.
//
// A layer is a mixer (mixer.go) and a feed-forward half (feedforward.go), each linked to the residual stream (residual.go). A family
// (families.go) chooses them.
package model

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// Model is a model file that the forward pass can run. One goroutine uses it.
type Model struct {
	Config
	// Range is the layers that this model computes: all, unless Select says otherwise.
	Range Range
	// IsRecurrent says that some layer of the whole model has a state that cannot forget a row.
	IsRecurrent bool
	// KVType is KVF16, unless UseKVType says otherwise.
	KVType kernels.KVType
	// ExpertShape says where the routed experts lie. They are read through an experts.Cache.
	ExpertShape experts.Shape

	// PredictionHead is nil unless UsePredictionHead has turned it on.
	PredictionHead *PredictionHead

	weights
	fileHead     *PredictionHead // the file's, whether or not it is used
	fileHeadErr  error           // why that cannot run
	isDraftLayer bool            // this Model is only the layer of a prediction head

	placed []*placedMemory // of the range
	end    offsets         // of their bytes

	device  device.Device
	backend *moe.Backend // nil for a dense model
	scratch
}

// Capacity is the size of the largest batches.
type Capacity struct {
	PrefillRows, DecodeRows int
}

// Rows is the most that any batch has.
func (c Capacity) Rows() int { return max(c.PrefillRows, c.DecodeRows) }

// Within lowers c to most.
func (c Capacity) Within(most Capacity) Capacity {
	return Capacity{PrefillRows: min(c.PrefillRows, most.PrefillRows), DecodeRows: min(c.DecodeRows, most.DecodeRows)}
}

// logitRows is how many rows the output matrix takes at once. Where memory allows large chunks, that is enough for one sequence's
// drafts, however small the batch is.
func (c Capacity) logitRows() int { return max(c.DecodeRows, min(16, c.PrefillRows/32)) }

// scratch is what a layer works in, beside the buffers that its halves asked for.
type scratch struct {
	normed, projected, logits device.Buffer
	logitRows                 int
	headPass                  *Pass           // has the rows that the output head is working on
	activations               []device.Buffer // all that allocate has made

	counting []int32 // 0, 1, 2, ...
	absent   []bool  // by expert

	// These are kept so that a step allocates nothing.
	chosen, hint experts.Routing // hint is for the cache: the next layer's likely experts, or those skipped
	foreseen     []experts.Routing
	factors      []float32
	staging      []byte
	products     []device.Product
	oneExpert    [1]device.Expert
	outputs      []Output
}

// Describe checks that file is a model that can run, and names what stands in the way if not.
func Describe(file *gguf.File) (*Model, error) { return describeAs(file, families()) }

func describeAs(file *gguf.File, families map[string]family) (*Model, error) {
	m := &Model{}
	header, err := fromOllama(gguf.Header{Metadata: file.Metadata, Tensors: file.Tensors})
	if err == nil {
		m.Config, err = readConfig(header, families)
	}
	if err == nil {
		err = m.bind(file, header.Tensors)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", file.Path, err)
	}
	m.Range, m.IsRecurrent = Range{0, m.Layers}, slices.ContainsFunc(m.memories, (*placedMemory).isRecurrent)
	m.placeMemories()
	return m, nil
}

// Limits tells a device what the forward pass will ask of it.
func (m *Model) Limits(c Capacity) device.Limits {
	topK, inputCols := max(1, m.TopK), max(m.Hidden, m.inputCols)
	if h := m.PredictionHead; h != nil {
		inputCols = max(inputCols, 2*m.Hidden, h.layer.inputCols)
	}
	return device.Limits{
		InputRows: c.Rows(), InputCols: inputCols,
		ExpertRows:  c.Rows() * topK,
		ExpertCols:  max(m.expertCols, round.Pieces(m.mlpCols, topK)), // a dense network has only one row for each token
		SparseBytes: m.sparseBytes,
	}
}

// Load reads the weights onto d, which owns them from then on. backend is nil for a dense model.
func (m *Model) Load(ctx context.Context, d device.Device, backend *moe.Backend, c Capacity) error {
	m.device, m.backend, m.logitRows = d, backend, c.logitRows()
	m.absent = make([]bool, m.Experts)
	for row := range c.Rows() {
		m.counting = append(m.counting, int32(row))
	}
	if err := m.allocate(m.sharedBuffers(c)); err != nil {
		return err
	}
	var err error
	if m.headPass, err = m.newPass(m.logitRows); err != nil {
		return err
	}
	m.headPass.rows = make([]experts.Row, m.logitRows)
	if err := m.load(ctx, d); err != nil || m.PredictionHead == nil {
		return err
	}
	return m.PredictionHead.load(ctx, m, c)
}
