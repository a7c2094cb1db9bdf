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

const (
	PagePositions = kernels.PagePositions
	// NarrowStep is the number of positions by which a narrow page grows.
	NarrowStep = kernels.TileRows
)

func PagesFor(positions int) int { return round.Pieces(positions, PagePositions) }

// Sizes says how large a model's pages and states are. Memory is counted in pages.
type Sizes struct {
	PageBytes, StateBytes int
	// StatePages is how many pages a state counts as, or zero if the model keeps no state. It is the same in all parts of a split
	// model, so that the leader's count of pages holds for every part.
	StatePages int
	// WidePageBytes is the size of a page that also holds what the state's ring buffers would. It is zero if none is needed.
	WidePageBytes int
}

// WideCost is how many pages a wide one counts as.
func (s Sizes) WideCost() int { return round.Pieces(s.WidePageBytes, s.PageBytes) }

// UnitBytes is the memory to budget for each counted page: a page's bytes, or its fraction of a state if that is more.
func (s Sizes) UnitBytes() int64 {
	return int64(max(s.PageBytes, round.Pieces(s.StateBytes, max(1, s.StatePages))))
}

// Needs is the least room in which the present sequences can all end.
type Needs struct {
	Pages, Context int
	Leases         int // how many of them are leases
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
	// Bounds lets a sequence's last page be narrow, if it is set and Device is a device.Narrower. It excludes a Mirror.
	Bounds []int

	used    int                 // with narrow pages as whole ones
	lacks   map[device.Page]int // by narrow page: the positions that it has no room for
	lacking int                 // the sum of those
}

// Used returns the number of pages that were handed out and not released. Narrow ones count by their width, rounded up in all.
func (p *Pool) Used() int { return p.used - p.lacking/PagePositions }

// Free returns the number of pages that can still be taken.
func (p *Pool) Free() int { return p.Limit - p.Used() }

func (p *Pool) HasNarrowPages() bool {
	_, ok := p.Device.(device.Narrower)
	return ok && p.Bounds != nil
}

// Positions returns how many a sequence's pages have room for.
func (p *Pool) Positions(pages []device.Page) int {
	if len(pages) == 0 {
		return 0
	}
	return len(pages)*PagePositions - p.lacks[pages[len(pages)-1]]
}

// Grow appends new pages until there are count, which must be within Free.
func (p *Pool) Grow(pages []device.Page, count int) ([]device.Page, error) {
	return p.GrowTo(pages, count*PagePositions)
}

// GrowTo widens the last page and appends new ones, until they have room for so many positions. That is a multiple of
// PagePositions, or with HasNarrowPages of NarrowStep. The new positions, rounded up to pages, must be within Free.
func (p *Pool) GrowTo(pages []device.Page, positions int) ([]device.Page, error) {
	had := p.Positions(pages)
	if positions <= had {
		return pages, nil
	}
	p.require(PagesFor(positions - had))
	if had%PagePositions > 0 {
		last, width := pages[len(pages)-1], min(PagePositions, positions-(len(pages)-1)*PagePositions)
		last.(device.NarrowPage).Widen(width)
		p.setWidth(last, width)
	}
	for len(pages)*PagePositions < positions {
		page, err := p.newPage(min(PagePositions, positions-len(pages)*PagePositions))
		if err != nil {
			return pages, err
		}
		pages = append(pages, page)
	}
	return pages, nil
}

// GrowWide appends wide pages until there are count. Their cost must be within Free.
func (p *Pool) GrowWide(pages []device.Page, count int) ([]device.Page, error) {
	for len(pages) < count {
		p.require(p.WideCost())
		page, err := p.take(p.WidePageBytes, p.WideCost(), false)
		if err != nil {
			return pages, err
		}
		pages = append(pages, page)
	}
	return pages, nil
}

func (p *Pool) newPage(width int) (device.Page, error) {
	if width == PagePositions {
		return p.take(p.PageBytes, 1, false)
	}
	page, err := p.Device.(device.Narrower).NewNarrowPage(p.Bounds, width)
	if err != nil {
		return nil, fmt.Errorf("allocate KV: %w", err)
	}
	p.used++
	p.setWidth(page, width)
	return page, nil
}

func (p *Pool) setWidth(page device.Page, width int) {
	p.lacking += PagePositions - width - p.lacks[page]
	delete(p.lacks, page)
	if width < PagePositions {
		if p.lacks == nil {
			p.lacks = map[device.Page]int{}
		}
		p.lacks[page] = PagePositions - width
	}
}

// CountWhole makes a page that will only be read from now on count as a whole one, as those of a Cache must.
// It reports false if there is no room for that.
func (p *Pool) CountWhole(page device.Page) bool {
	if p.lacks[page] > 0 && p.Free() <= 0 {
		return false
	}
	p.setWidth(page, PagePositions)
	return true
}

func (p *Pool) require(pages int) {
	if pages > p.Free() {
		panic("kv: more pages than the pool has")
	}
}

// NewState returns the state before the first position. StatePages must be within Free.
func (p *Pool) NewState() (device.Page, error) {
	p.require(p.StatePages)
	return p.take(max(1, p.StateBytes), p.StatePages, true)
}

func (p *Pool) take(bytes, count int, isState bool) (device.Page, error) {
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

func (p *Pool) ReleaseWide(pages []device.Page) {
	for _, page := range pages {
		p.free(page, p.WideCost())
	}
}

func (p *Pool) ReleaseState(state device.Page) { p.free(state, p.StatePages) }

func (p *Pool) free(page device.Page, count int) {
	p.used -= count
	p.setWidth(page, PagePositions)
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
