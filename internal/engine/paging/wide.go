package paging

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
)

// A sliding window's ring buffer forgets the positions before the window, and an edit may need them. So a table that is to be
// edited has no ring buffers. It has wide pages instead, which hold the positions of every layer, and which it never shares.

// PrepareForEdits must come before the table's first page.
func (t *Table) PrepareForEdits() {
	if t.pager.Pool.WidePageBytes > 0 {
		t.isWide = true
		t.StopSharing()
	}
}

func (t *Table) HasState() bool { return t.pager.HasState() && !t.isWide }

// Sizes says how large the table's own pages and state are.
func (t *Table) Sizes() kv.Sizes {
	if t.isWide {
		return kv.Sizes{PageBytes: t.pager.Pool.WidePageBytes}
	}
	return t.pager.Pool.Sizes
}

// pageCost returns how many of the pool's pages each of the table's counts as.
func (t *Table) pageCost() int {
	if t.isWide {
		return t.pager.Pool.WideCost()
	}
	return 1
}

// Cost returns how many of the pool's pages the table takes, if it has so many of its own, and its state.
func (t *Table) Cost(pages int) int { return pages*t.pageCost() + t.Sizes().StatePages }

func (t *Table) release(pages []device.Page) {
	if t.isWide {
		t.pager.Pool.ReleaseWide(pages)
	} else {
		t.pager.Pool.Release(pages)
	}
}
