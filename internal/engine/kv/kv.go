// Package kv owns the memory of sequences' keys and values, in pages of equal size (paged KV), and of their
// states. A [Cache] is the prefix cache, which finds pages by their tokens, and a [Store] keeps them on disk.
package kv

import (
	"encoding/binary"
	"fmt"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

const PagePositions = kernels.PagePositions

func PagesFor(positions int) int { return round.Pieces(positions, PagePositions) }

// Sizes says how large a model's pages and states are. Memory is counted in pages.
type Sizes struct {
	PageBytes, StateBytes int
	// StatePages is how many pages a state counts as, or zero if the model keeps no state. It is the same in all parts of a split
	// model, so that the leader's count of pages holds for every part.
	StatePages int
}

// UnitBytes is the memory to budget for each counted page: a page's bytes, or its fraction of a state if that is more.
func (s Sizes) UnitBytes() int64 {
	return int64(max(s.PageBytes, round.Pieces(s.StateBytes, max(1, s.StatePages))))
}

// Mirror learns of every change to pages and states that no forward pass makes, so that other parts can repeat it.
type Mirror interface {
	Added(page device.Page, isState bool)
	Freed(page device.Page)
	Copied(dst, src device.Page, positions int) // called by the pool's user; a state is copied whole
}

// Pool hands out a bounded amount of a device's pages and states. The caller does the locking.
type Pool struct {
	Sizes
	Device device.Device
	Mirror Mirror // may be nil
	Limit  int    // in pages
	used   int
}

// Used returns the number of pages that were handed out and not released.
func (p *Pool) Used() int { return p.used }

// Free returns the number of pages that can still be taken.
func (p *Pool) Free() int { return p.Limit - p.used }

// Grow appends new pages until there are count, which must be within Free.
func (p *Pool) Grow(pages []device.Page, count int) ([]device.Page, error) {
	for len(pages) < count {
		page, err := p.take(p.PageBytes, 1, false)
		if err != nil {
			return pages, err
		}
		pages = append(pages, page)
	}
	return pages, nil
}

// NewState returns the state before the first position. StatePages must be within Free.
func (p *Pool) NewState() (device.Page, error) {
	return p.take(max(1, p.StateBytes), p.StatePages, true)
}

func (p *Pool) take(bytes, count int, isState bool) (device.Page, error) {
	if count > p.Free() {
		panic("kv: more pages than the pool has")
	}
	page, err := p.Device.NewPage(bytes)
	if err != nil {
		return nil, fmt.Errorf("allocate KV: %w", err)
	}
	p.used += count
	if p.Mirror != nil {
		p.Mirror.Added(page, isState)
	}
	return page, nil
}

func (p *Pool) Release(pages []device.Page) {
	for _, page := range pages {
		p.free(page, 1)
	}
}

func (p *Pool) ReleaseState(state device.Page) { p.free(state, p.StatePages) }

func (p *Pool) free(page device.Page, count int) {
	p.used -= count
	if p.Mirror != nil {
		p.Mirror.Freed(page)
	}
	page.Free()
}

// IsFinite reports whether a run of half-precision values holds no infinity and no NaN.
func IsFinite(piece []byte) bool {
	const exponents, ones, signs = 0x7c00_7c00_7c00_7c00, 0x0400_0400_0400_0400, 0x8000_8000_8000_8000
	return exponentCarries(piece, exponents, ones)&signs == 0
}

// IsFinite32 is IsFinite for single precision.
func IsFinite32(piece []byte) bool {
	const exponents, ones, signs = 0x7f80_0000_7f80_0000, 0x0080_0000_0080_0000, 0x8000_0000_8000_0000
	return exponentCarries(piece, exponents, ones)&signs == 0
}

// exponentCarries adds one to every exponent. That of an infinity or a NaN is all ones, and carries into the sign bit.
func exponentCarries(piece []byte, exponents, ones uint64) (carries uint64) {
	for ; len(piece) >= 8; piece = piece[8:] {
		carries |= binary.LittleEndian.Uint64(piece)&exponents + ones
	}
	var rest [8]byte
	copy(rest[:], piece)
	return carries | (binary.LittleEndian.Uint64(rest[:])&exponents + ones)
}
