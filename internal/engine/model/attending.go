package model

import "github.com/sluice/sluice/internal/device"

// attending is the step that mixers with keys and values share, and its buffers. Latent heads have no values.
type attending struct {
	queries, keys, values, attended device.Buffer
	group                           rowGroup // see attendInWindows
}

func (a *attending) bindBuffers(b *binder, queries int, h *kvHeadsSpec) {
	b.scratch(&a.queries, "queries", 1, queries*h.dims.Key)
	b.scratch(&a.keys, "keys", 1, h.kvHeads*h.dims.Key)
	if !h.dims.IsLatent {
		b.scratch(&a.values, "values", 1, h.kvHeads*h.dims.Value)
	}
	b.scratch(&a.attended, "attended", 1, queries*h.dims.Value)
}

// attend stores the keys and values, and fills attended. It may drop rows as Pass.keepNeeded does, also from one other buffer or nil.
func (a *attending) attend(p *Pass, heads device.Heads, at offsets, other device.Buffer) {
	if heads.Ring > 0 {
		a.attendInWindows(p, heads, at)
		p.keepNeeded(a.attended, other)
		return
	}
	p.model.device.StoreKV(a.keys, a.values, p.onDevice, heads)
	p.keepNeeded(a.queries, other)
	if len(p.rows) > 0 {
		p.model.device.Attend(a.attended, a.queries, p.onDevice, heads)
	}
}

// rowsOf returns some of a segment's rows, which save no state.
func rowsOf(s *device.Segment, from, to int) device.Segment {
	return device.Segment{Rows: to - from, Position: s.Position + from, Pages: s.Pages, State: s.State}
}
