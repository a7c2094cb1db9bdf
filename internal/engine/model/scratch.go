package model

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// bufferRequest asks for a buffer of activations. Requests with equal keys get the same one, so a layer
// cannot keep anything in it for later.
type bufferRequest struct {
	bufferKey
	dst   *device.Buffer
	layer int
	// isGroup says that rows is not a number for each token, but the most tokens that the buffer has a row for.
	isGroup bool
}

type bufferKey struct {
	name       string
	rows, cols int
}

func request(dst *device.Buffer, name string, rows, cols int) bufferRequest {
	return bufferRequest{bufferKey: bufferKey{name, rows, cols}, dst: dst}
}

// scratch has Load put a buffer in dst, with so many rows for each token of a batch.
func (b *binder) scratch(dst *device.Buffer, name string, rowsPerToken, cols int) {
	b.buffers = append(b.buffers, bufferRequest{bufferKey{name, rowsPerToken, cols}, dst, b.layer, false})
}

// groupScratch is scratch for a layer that takes a batch in groups of at most so many tokens. It has a row for each of those.
func (b *binder) groupScratch(dst *device.Buffer, name string, tokens, cols int) {
	b.buffers = append(b.buffers, bufferRequest{bufferKey{name, tokens, cols}, dst, b.layer, true})
}

// carried returns an index into Pass.carried, of a buffer with a row for each token. Each pass has its own, so it lasts from layer to
// layer, and loses the rows that the pass drops. Equal names and sizes give the same one. It does not travel between the parts of a
// split model: see joinLayers.
func (b *binder) carried(name string, cols int) int {
	key := bufferKey{name, 1, cols}
	if !slices.Contains(b.carriedBuffers, key) {
		b.carriedBuffers = append(b.carriedBuffers, key)
	}
	return slices.Index(b.carriedBuffers, key)
}

// sharedBuffers lists those that all passes use. They can, since they take turns only between layers.
func (m *Model) sharedBuffers(c Capacity) []bufferRequest {
	rows := c.Rows()
	all := []bufferRequest{request(&m.normed, "normed", rows, m.Hidden), request(&m.projected, "projected", rows, m.Hidden)}
	if m.holds(0) {
		all = append(all, request(&m.logits, "logits", c.logitRows(), m.Vocab))
	}
	for _, r := range m.buffers {
		needed := r.rows * rows
		if r.isGroup {
			needed = min(r.rows, rows)
		}
		if m.holds(r.layer) {
			all = append(all, request(r.dst, r.name, needed, r.cols))
		}
	}
	return all
}

// ScratchBytes is the size of the activations: the shared ones, and those of one pass of each kind.
func (m *Model) ScratchBytes(c Capacity) (total int64) {
	_, ofPasses := m.planPass(c.PrefillRows + c.ShortPassRows() + c.logitRows())
	isCounted := map[bufferKey]bool{}
	for _, r := range append(m.sharedBuffers(c), ofPasses...) {
		if !isCounted[r.bufferKey] {
			isCounted[r.bufferKey] = true
			total += 4 * int64(r.rows) * int64(r.cols)
		}
	}
	if h := m.PredictionHead; h != nil {
		total += h.scratchBytes(c)
	}
	return total + int64(m.spanRingBytes(c.Rows()))
}

// HeapBytes is what the range keeps on the Go heap: the buffers through which the n-gram table is read, and the tables of hash routing.
func (m *Model) HeapBytes(c Capacity) (total int64) {
	if m.holdsTable() {
		shape := m.table.shape
		total = shape.BufferBytes(c.PrefillRows+c.ShortPassRows()) + 4*int64(c.Rows()*shape.RowsPerToken)
	}
	for _, r := range m.routedLayers {
		if table := r.expertTable(); table != nil {
			total += table.bytes()
		}
	}
	return total
}

func (m *Model) allocate(requests []bufferRequest) (err error) {
	made := map[bufferKey]device.Buffer{}
	for _, r := range requests {
		if made[r.bufferKey] == nil {
			made[r.bufferKey], err = m.device.NewBuffer(r.rows, r.cols)
			m.activations = append(m.activations, made[r.bufferKey])
		}
		if err != nil {
			return err
		}
		*r.dst = made[r.bufferKey]
	}
	return nil
}

// SetCapacity says that batches will be within c from now on, which is within the capacity given to Load.
func (m *Model) SetCapacity(c Capacity) { m.logitRows = c.logitRows() }

// DiscardScratch gives back the memory that larger batches have used, if the device can. No pass may be under way.
func (m *Model) DiscardScratch() {
	if d, ok := m.device.(device.Discarder); ok {
		d.DiscardScratch(m.activations)
	}
}
