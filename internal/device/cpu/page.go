package cpu

import (
	"sort"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/kernels"
)

// page is a mapping of its own, so it comes zeroed, holds nothing of an earlier job, and goes back to
// the system when it is freed.
type page struct {
	data []byte
	// A narrow page has the start of each run, one after the other, and leaves the rest of data untouched.
	positions int
	bounds    []int // of the runs in a whole page; nil if it was never narrow
}

func (d *Device) NewPage(bytes int) (device.Page, error) {
	data, err := memory.Map(bytes)
	if err != nil {
		return nil, err
	}
	return &page{data: data, positions: kernels.PagePositions}, nil
}

func (d *Device) NewNarrowPage(bounds []int, positions int) (device.NarrowPage, error) {
	data, err := memory.MapSparse(bounds[len(bounds)-1])
	if err != nil {
		return nil, err
	}
	return &page{data, positions, bounds}, nil
}

// scaled turns the offset or the size of whole runs in a whole page into that in p.
func (p *page) scaled(bytes int) int { return bytes / kernels.PagePositions * p.positions }

// bytes returns whole runs, by their place in a whole page.
func (p *page) bytes(from, to int) []byte { return p.data[p.scaled(from):p.scaled(to)] }

// Widen moves the runs apart in place, from the last one back.
func (p *page) Widen(positions int) {
	narrow := *p
	p.positions = positions
	for i := len(p.bounds) - 1; i > 0; i-- {
		run := p.bytes(p.bounds[i-1], p.bounds[i])
		moved := copy(run, narrow.bytes(p.bounds[i-1], p.bounds[i]))
		clear(run[moved:])
	}
}

// pair calls use with each part of outside, which lies at offset in a whole page, that p has room for, and with that room.
func (p *page) pair(outside []byte, offset int, use func(outside, inside []byte)) {
	end := offset + len(outside)
	if p.positions == kernels.PagePositions {
		use(outside, p.data[offset:end])
		return
	}
	for i := sort.SearchInts(p.bounds, offset+1) - 1; p.bounds[i] < end; i++ {
		start, run := p.bounds[i], p.bytes(p.bounds[i], p.bounds[i+1])
		if from, to := max(offset, start), min(end, start+len(run)); from < to {
			use(outside[from-offset:to-offset], run[from-start:to-start])
		}
	}
}

func (p *page) Read(dst []byte, offset int) {
	if p.positions < kernels.PagePositions {
		clear(dst)
	}
	p.pair(dst, offset, func(outside, inside []byte) { copy(outside, inside) })
}

func (p *page) Write(offset int, src []byte) {
	p.pair(src, offset, func(outside, inside []byte) { copy(inside, outside) })
}

func (p *page) CopyFrom(src device.Page) { src.Read(p.data, 0) }

func (p *page) Free() {
	if err := memory.Unmap(p.data); err != nil {
		panic("cpu: a page was freed twice: " + err.Error())
	}
	p.data = nil
}
