// Package model is the forward pass of a transformer, written once against a device.
//
// Describe checks a file from its header alone, so that memory can be planned before anything is read.
// Load then puts the weights on a device, and a Pass takes a batch through the layers one at a time.
package model

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/moe"
)

// Model is a model file that the forward pass can run. One goroutine uses it.
type Model struct {
	Config
	// Range is the layers that this model computes: all, unless Select says otherwise.
	Range Range
	// ExpertShape says where the routed experts lie. They are read through an experts.Cache.
	ExpertShape experts.Shape

	weights

	device    device.Device
	recurrent device.Recurrent // the same, if the model needs that
	routed    *moe.Backend     // nil for a dense model
	cache     *experts.Cache   // its cache
	scratch
	routing
}

// Capacity is the size of the largest batches.
type Capacity struct {
	PrefillRows, DecodeRows int
}

// Rows is the most that any batch has.
func (c Capacity) Rows() int { return max(c.PrefillRows, c.DecodeRows) }

// scratch holds a layer's activations. All passes share it, since they take turns only between layers.
type scratch struct {
	normed, projected, sharedOutput     device.Buffer
	routerLogits, expertOutputs, logits device.Buffer
	attentionScratch                    []*attentionScratch // by layer
	deltaScratch                        deltaScratch

	ringSlot  []byte // on its way to a saved state
	logitRows int
	counting  []int32 // 0, 1, 2, ...
	products  []device.Product
	ready     []device.Expert
	outputs   []Output
}

// Describe checks that file is a model that can run, and names what stands in the way if not.
func Describe(file *gguf.File) (*Model, error) {
	m := &Model{}
	header, err := fromOllama(gguf.Header{Metadata: file.Metadata, Tensors: file.Tensors})
	if err == nil {
		m.Config, err = readConfig(header.Metadata)
	}
	if err == nil {
		m.weights, m.ExpertShape, err = bind(file, header.Tensors, &m.Config)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", file.Path, err)
	}
	m.Range = Range{0, m.Layers}
	m.shareAttentionScratch()
	return m, nil
}

// WeightBytes is the size of the weights that every token needs.
func (m *Model) WeightBytes() int64 { return m.bytes() }

func (m *Model) shareAttentionScratch() {
	for layer, mixer := range m.Mixers {
		s := &attentionScratch{}
		isAlike := func(other Mixer) bool { return other.KVHeads == mixer.KVHeads && other.HeadDim == mixer.HeadDim }
		if earlier := slices.IndexFunc(m.Mixers[:layer], isAlike); earlier >= 0 {
			s = m.attentionScratch[earlier]
		}
		m.attentionScratch = append(m.attentionScratch, s)
	}
}

// Limits tells a device what the forward pass will ask of it.
func (m *Model) Limits(c Capacity) device.Limits {
	cols := max(m.Hidden, m.Delta.ValueHeads*m.Delta.Dim)
	for _, mixer := range m.Mixers {
		cols = max(cols, m.Heads*mixer.HeadDim)
	}
	return device.Limits{
		InputRows: c.Rows(), InputCols: cols,
		ExpertRows: c.Rows() * max(1, m.TopK),
		ExpertCols: max(m.FeedForward, m.SharedFeedForward/max(1, m.TopK)+1), // the shared expert has a row for each token
	}
}

// bufferShape is a buffer that is yet to be made.
type bufferShape struct {
	buffer     *device.Buffer
	rows, cols int
}

func (m *Model) scratchShapes(c Capacity) []bufferShape {
	rows := c.Rows()
	shapes := []bufferShape{
		{&m.normed, rows, m.Hidden}, {&m.projected, rows, m.Hidden},
		{&m.routerLogits, rows, max(1, m.Experts)}, {&m.expertOutputs, rows * max(1, m.TopK), m.Hidden},
	}
	if m.holds(0) {
		shapes = append(shapes, bufferShape{&m.logits, c.DecodeRows, m.Vocab})
	}
	if m.NormsEachBranch {
		shapes = append(shapes, bufferShape{&m.sharedOutput, rows, m.Hidden})
	}
	if slices.ContainsFunc(m.Mixers[m.Range.First:m.Range.End], func(mixer Mixer) bool { return mixer.IsRecurrent }) {
		shapes = append(shapes, m.deltaScratch.shapes(m.Delta, rows)...)
	}
	for layer := m.Range.First; layer < m.Range.End; layer++ {
		s, mixer := m.attentionScratch[layer], m.Mixers[layer]
		if !mixer.IsRecurrent && !slices.Contains(m.attentionScratch[m.Range.First:layer], s) {
			shapes = append(shapes, s.shapes(&m.Config, mixer, rows)...)
		}
	}
	return shapes
}

// ScratchBytes is the size of the activations: the shared ones, and those of one pass of each kind.
func (m *Model) ScratchBytes(c Capacity) (total int64) {
	shapes := append(m.scratchShapes(c), m.emptyPass().shapes(c.PrefillRows+c.UnbrokenRows())...)
	for _, s := range shapes {
		total += 4 * int64(s.rows) * int64(s.cols)
	}
	return total
}

func (m *Model) allocate(shapes []bufferShape) (err error) {
	for _, s := range shapes {
		if *s.buffer, err = m.device.NewBuffer(s.rows, s.cols); err != nil {
			return err
		}
	}
	return nil
}

// Load reads the weights onto d, which owns them from then on. routed is nil for a dense model.
func (m *Model) Load(ctx context.Context, d device.Device, routed *moe.Backend, c Capacity) error {
	if m.recurrent, _ = d.(device.Recurrent); m.recurrent == nil && m.Delta != (device.DeltaHeads{}) {
		return fmt.Errorf("architecture %q has gated delta-net layers, which this device cannot compute; use the CPU", m.Architecture)
	}
	m.device, m.routed, m.logitRows = d, routed, c.DecodeRows
	if routed != nil {
		m.cache = routed.Cache
	}
	for row := range c.Rows() {
		m.counting = append(m.counting, int32(row))
	}
	m.routing = newRouting(m.Experts)
	if err := m.allocate(m.scratchShapes(c)); err != nil {
		return err
	}
	return m.load(ctx, d)
}
