package model

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// mixerSpec is a mixer's settings, as a family reads them.
type mixerSpec interface {
	// bind names the tensors and the scratch buffers that the mixer needs.
	bind(b *binder) mixer
}

// mixer is the half of a layer that looks at earlier positions. What it remembers of a sequence lies in the
// sequence's pages, which grow with it, or in its state, which has a fixed size. Both start as zeros.
type mixer interface {
	// pageBytes is what it keeps for kernels.PagePositions positions. It may be 0.
	pageBytes() int
	// clearPage zeroes the positions from first on in its bytes of a page.
	clearPage(page []byte, first int)
	// stateBytes is what it keeps in a state. It may be 0.
	stateBytes() int
	// isFinite reports whether a piece of its bytes of a page or of a state, from offset on, holds no infinity and no NaN.
	isFinite(piece []byte, offset int, isState bool) bool
	// forward computes a row of out from each row of in, and updates the pages and states of p.onDevice.
	// A row's bits must not depend on the other segments, nor on where its own is cut.
	forward(p *Pass, out, in device.Buffer, at offsets)
}

// offsets are where a mixer's bytes start in each page and in the state. unrolled is where a ring buffer's positions lie in a
// sequence that has wide pages in place of a state.
type offsets struct{ page, state, unrolled int }

// placeMixers lays the bytes of the range's mixers one after the other.
func (m *Model) placeMixers() {
	m.withMixers, m.end = nil, offsets{}
	for _, l := range m.layers[m.Range.First:m.Range.End] {
		if l.mixer != nil {
			l.at = m.end
			m.end.page += l.mixer.pageBytes()
			m.end.state += l.mixer.stateBytes()
			m.withMixers = append(m.withMixers, l)
		}
	}
	m.end.unrolled = m.end.page
	for _, l := range m.withMixers {
		l.at.unrolled = m.end.unrolled
		m.end.unrolled += l.unrolledBytes()
	}
}

// UseKVType sets the type in which attention keeps its keys and values. Call it before Load, and before asking for sizes.
func (m *Model) UseKVType(t kernels.KVType) {
	m.KVType = t
	for _, l := range m.layers {
		if a, ok := l.mixer.(keepsKV); ok {
			a.kept().dims.Type = t
		}
	}
	m.placeMixers()
}

// WithKVType adds the KV type to the fingerprint of the model's file, unless it is the default. Whatever keeps different weights
// apart then keeps the types apart too.
func (m *Model) WithKVType(fingerprint string) string {
	if m.KVType == kernels.KVF16 {
		return fingerprint
	}
	return fingerprint + "+kv=" + m.KVType.String()
}

// emptyPageBytes is the size of a page that no layer uses.
const emptyPageBytes = 4 << 10

// PageBytes is the size of the keys and values of kernels.PagePositions positions. It is never zero.
func (m *Model) PageBytes() int { return cmp.Or(m.end.page, emptyPageBytes) }

// PageBounds is for [device.Narrower]. It is nil if the pages are empty, or hold anything but the heads of attention.
func (m *Model) PageBounds() []int {
	if m.end.page == 0 {
		return nil
	}
	bounds := []int{0}
	for _, l := range m.withMixers {
		if l.mixer.pageBytes() == 0 {
			continue
		}
		mixer, ok := l.mixer.(keepsKV)
		if !ok {
			return nil
		}
		a := mixer.kept()
		for _, bytes := range slices.Repeat(a.dims.Runs(), a.kvHeads) {
			bounds = append(bounds, bounds[len(bounds)-1]+bytes)
		}
	}
	return bounds
}

// StateBytes is the size of a sequence's state, which recurrent layers and sliding windows keep. It may be zero.
func (m *Model) StateBytes() int { return m.end.state }

// isRecurrent reports whether the layer's state keeps a trace of every row that it has seen. Attention's ring buffers do not: a
// later row at the same position replaces the earlier one.
func (l *layer) isRecurrent() bool {
	_, isAttention := l.mixer.(*attention)
	return l.mixer != nil && !isAttention && l.mixer.stateBytes() > 0
}

// CopyPositions gives dst the first positions of src, which may be the same page, and zeros after them.
// Any goroutine may call it.
func (m *Model) CopyPositions(dst, src device.Page, positions int) {
	m.copyPositions(dst, src, positions, (*layer).inPage)
}

// inPage returns where the layer's bytes lie in an ordinary page.
func (l *layer) inPage() (offset, size int) { return l.at.page, l.mixer.pageBytes() }

func (m *Model) copyPositions(dst, src device.Page, positions int, locate func(*layer) (offset, size int)) {
	var piece []byte
	for _, l := range m.withMixers {
		offset, size := locate(l)
		if size == 0 {
			continue
		}
		piece = slices.Grow(piece[:0], size)[:size]
		src.Read(piece, offset)
		l.mixer.clearPage(piece, positions)
		dst.Write(offset, piece)
	}
}

// IsFinite reports whether the piece of a sequence's page or state from offset on holds no infinity and no NaN.
func (m *Model) IsFinite(piece []byte, offset int, isState bool) bool {
	for _, l := range m.withMixers {
		start, size := l.inWidePage()
		if isState {
			start, size = l.at.state, l.mixer.stateBytes()
		}
		start -= offset
		if own := within(piece, start, start+size); len(own) > 0 && !l.mixer.isFinite(own, max(0, -start), isState) {
			return false
		}
	}
	return true
}

// within returns what piece has of a range, which may reach beyond it on both sides.
func within(piece []byte, from, to int) []byte {
	clamp := func(i int) int { return max(0, min(i, len(piece))) }
	return piece[clamp(from):clamp(to)]
}
