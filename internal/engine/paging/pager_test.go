package paging

import (
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine/hardware"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

func TestATableGrowsAlthoughANarrowOneEndsWhileRoomIsMade(t *testing.T) {
	const pageBytes, limit = 4096, 4
	p := New(new(sync.Mutex), &model.Model{}, kv.Sizes{PageBytes: pageBytes}, &hardware.Hardware{Device: new(cpu.Device)}, nil)
	p.Pool.Limit, p.Pool.Bounds, p.Idle = limit, []int{0, pageBytes}, IdleLimits{Most: limit, Room: limit}
	grown := func(tokens ...int32) *Table {
		table := p.NewTable(kv.Root("tenant"), nil)
		table.IsTight = true
		table.Append(tokens...)
		if err := table.Grow(table.PagesNeeded()); err != nil {
			t.Fatal(err)
		}
		table.Commit(len(table.BeginRows(len(tokens), false).Tokens))
		return table
	}
	ending, staying := grown(1), grown(2) // together they count as one page
	p.leaveToKV = func(int64, *sync.Mutex) { ending.Close() }
	large := grown(make([]int32, (limit-1)*kv.PagePositions)...)
	if p.Pool.Used() != limit || p.Prefixes.Idle() != 0 {
		t.Errorf("%d pages are used and %d idle, want all and none", p.Pool.Used(), p.Prefixes.Idle())
	}
	staying.Close()
	large.Close()
	p.Close()
}
