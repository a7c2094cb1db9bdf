package model

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// memory is a part of a layer that remembers something of a sequence: a mixer, or such as an indexer or a convolution. That lies in
// the sequence's pages, which grow with it, or in its state, which has a fixed size. Both start as zeros.
type memory interface {
	// pageBytes is what it keeps for kernels.PagePositions positions. It may be 0.
	pageBytes() int
	// clearPage zeroes the positions from first on in its bytes of a page.
	clearPage(page []byte, first int)
	// stateBytes is what it keeps in a state. It may be 0.
	stateBytes() int
	// canForget reports whether a later row at the same position leaves no trace of the earlier in its state, as in a ring buffer.
	canForget() bool
	// isFinite reports whether a piece of its bytes of a page or of a state, from offset on, holds no infinity and no NaN.
	isFinite(piece []byte, offset int, isState bool) bool
}

// offsets are where a memory's bytes start in each page and in the state. unrolled is where a ring buffer's positions lie in a
// sequence that has wide pages in place of a state.
type offsets struct{ page, state, unrolled int }

type placedMemory struct {
	memory
	layer int
	at    offsets
}

// place is where a memory lies, for each visit to its layer. The offsets are valid once the model is loaded.
type place []*offsets

func (at place) in(p *Pass) offsets { return *at[p.visit] }

// remember gives a memory its bytes in the pages and the state.
func (b *binder) remember(m memory) (at place) {
	for range b.Loop.VisitsTo(b.layer) {
		placed := &placedMemory{memory: m, layer: b.layer}
		b.memories, at = append(b.memories, placed), append(at, &placed.at)
	}
	return at
}

// placeMemories lays the bytes of the range's memories one after the other.
func (m *Model) placeMemories() {
	m.placed, m.end = nil, offsets{}
	for _, l := range m.memories {
		if m.holds(l.layer) {
			l.at = m.end
			m.end.page += l.pageBytes()
			m.end.state += l.stateBytes()
			m.placed = append(m.placed, l)
		}
	}
	m.end.unrolled = m.end.page
	for _, l := range m.placed {
		l.at.unrolled = m.end.unrolled
		m.end.unrolled += l.unrolledBytes()
	}
}

// UseKVType sets the type in which attention keeps its keys and values. Call it before Load, and before asking for sizes.
func (m *Model) UseKVType(t kernels.KVType) {
	m.KVType = t
	for _, l := range m.memories {
		if typed, ok := l.memory.(interface{ useKVType(kernels.KVType) }); ok {
			typed.useKVType(t)
		}
	}
	m.placeMemories()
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
	for _, l := range m.placed {
		if l.pageBytes() == 0 {
			continue
		}
		heads, ok := l.memory.(keepsKV)
		if !ok {
			return nil
		}
		a := heads.kept()
		for _, bytes := range slices.Repeat(a.dims.Runs(), a.kvHeads) {
			bounds = append(bounds, bounds[len(bounds)-1]+bytes)
		}
	}
	return bounds
}

// StateBytes is the size of a sequence's state, which recurrent layers and sliding windows keep. It may be zero.
func (m *Model) StateBytes() int { return m.end.state }

// isRecurrent reports whether the memory's state keeps a trace of every row that it has seen.
func (l *placedMemory) isRecurrent() bool { return l.stateBytes() > 0 && !l.canForget() }

// CopyPositions gives dst the first positions of src, which may be the same page, and zeros after them.
// Any goroutine may call it.
func (m *Model) CopyPositions(dst, src device.Page, positions int) {
	m.copyPositions(dst, src, positions, (*placedMemory).inPage)
}

// inPage returns where the memory's bytes lie in an ordinary page.
func (l *placedMemory) inPage() (offset, size int) { return l.at.page, l.pageBytes() }

func (m *Model) copyPositions(dst, src device.Page, positions int, locate func(*placedMemory) (offset, size int)) {
	var piece []byte
	for _, l := range m.placed {
		offset, size := locate(l)
		if size == 0 {
			continue
		}
		piece = slices.Grow(piece[:0], size)[:size]
		src.Read(piece, offset)
		l.clearPage(piece, positions)
		dst.Write(offset, piece)
	}
}

// IsFinite reports whether the piece of a sequence's page or state from offset on holds no infinity and no NaN.
func (m *Model) IsFinite(piece []byte, offset int, isState bool) bool {
	for _, l := range m.placed {
		start, size := l.inWidePage()
		if isState {
			start, size = l.at.state, l.stateBytes()
		}
		start -= offset
		if own := within(piece, start, start+size); len(own) > 0 && !l.isFinite(own, max(0, -start), isState) {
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
