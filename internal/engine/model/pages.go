package model

import (
	"cmp"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// LayerKV is where a layer keeps its heads' keys and values in each page.
type LayerKV struct{ Offset, Heads, Dim int }

// Bytes is the layer's share of a page.
func (l LayerKV) Bytes() int { return l.Heads * kernels.HeadBytes(l.Dim) }

// PageLayout lists the layers of the model's range that keep keys and values in pages.
func (m *Model) PageLayout() (layout []LayerKV) {
	for layer := m.Range.First; layer < m.Range.End; layer++ {
		if mixer := m.Mixers[layer]; !mixer.isInState() {
			layout = append(layout, LayerKV{m.offset(layer), mixer.KVHeads, mixer.HeadDim})
		}
	}
	return layout
}

// emptyPageBytes is the size of a page that no layer uses.
const emptyPageBytes = 4 << 10

// PageBytes is the size of the keys and values of kernels.PagePositions positions. It is never zero.
func (m *Model) PageBytes() int { return cmp.Or(m.bytesBefore(m.Range.End, false), emptyPageBytes) }

// StateBytes is the size of a sequence's state: the float32s of the recurrent layers in the model's range,
// and the rings of its windowed ones. It may be zero.
func (m *Model) StateBytes() int { return m.bytesBefore(m.Range.End, true) }

func (m Mixer) isInState() bool { return m.IsRecurrent || m.HasRing }

// offset is where a layer's share starts, in the state or in each page.
func (m *Model) offset(layer int) int { return m.bytesBefore(layer, m.Mixers[layer].isInState()) }

// bytesBefore sums the shares of the range's layers up to end, in the state or in a page.
func (m *Model) bytesBefore(end int, isInState bool) (total int) {
	for _, mixer := range m.Mixers[m.Range.First:end] {
		switch {
		case mixer.isInState() != isInState:
		case mixer.IsRecurrent:
			total += m.Delta.StateBytes()
		default:
			total += max(1, mixer.ringSlots()) * mixer.KVHeads * kernels.HeadBytes(mixer.HeadDim)
		}
	}
	return total
}

// CopyPositions gives dst the first positions of src, which may be the same page, and zeros after them.
// Any goroutine may call it.
func (m *Model) CopyPositions(dst, src device.Page, positions int) {
	var piece []byte
	for _, l := range m.PageLayout() {
		if len(piece) != l.Bytes() {
			piece = make([]byte, l.Bytes())
		}
		src.Read(piece, l.Offset)
		for head := range l.Heads {
			kernels.ClearKV(piece[head*kernels.HeadBytes(l.Dim):], positions, l.Dim)
		}
		dst.Write(l.Offset, piece)
	}
}
