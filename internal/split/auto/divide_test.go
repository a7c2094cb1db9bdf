package auto

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// toyModel has the size of each block. A token is computed with all of it.
type toyModel []int64

func evenModel(layers int) toyModel { return slices.Repeat(toyModel{100}, layers) }

// capacity is that of a worker which holds so many bytes in memory, and starts with up to mostBytes.
func (m toyModel) capacity(speed, bytes, mostBytes int64) *protocol.Capacity {
	c := &protocol.Capacity{MemoryBytes: bytes, Threads: 1, BytesPerSecond: speed, Cuts: []int{0}, Bytes: m, WorkBytes: m}
	reach := func(end int, room int64) int {
		for ; end < len(m) && m[end] <= room; end++ {
			room -= m[end]
		}
		return end
	}
	for first := range m {
		c.Cuts, c.Holds, c.Starts = append(c.Cuts, first+1), append(c.Holds, reach(first, bytes)), append(c.Starts, reach(first, mostBytes))
	}
	c.Serves = c.Starts
	return c
}

const ample = 1 << 40

func TestDivisions(t *testing.T) {
	even, headed := evenModel(12), append(toyModel{500}, evenModel(7)...)
	type workers = []candidate
	fresh := func(m toyModel, speed, bytes int64) candidate {
		return candidate{Capacity: m.capacity(speed, bytes, ample)}
	}
	holding := func(speed int64, first, last int) candidate {
		return candidate{even.capacity(speed, ample, ample), protocol.Range{First: first, End: last + 1}}
	}
	small := fresh(even, 1, 0)
	small.Serves = even.capacity(1, 0, 100).Starts
	for name, test := range map[string]struct {
		workers workers
		want    string
	}{
		"alone":                    {workers{fresh(even, 1, ample)}, "0-11"},
		"equal":                    {workers{fresh(even, 1, ample), fresh(even, 1, ample), fresh(even, 1, ample)}, "0-3 4-7 8-11"},
		"by speed":                 {workers{fresh(even, 3, ample), fresh(even, 1, ample)}, "0-8 9-11"},
		"memory before speed":      {workers{fresh(even, 3, 400), fresh(even, 1, ample)}, "0-3 4-11"},
		"the disk is shared":       {workers{fresh(even, 9, 200), fresh(even, 1, 600)}, "0-3 4-11"},
		"context before the disk":  {workers{fresh(even, 1, 200), small}, "0-10 11-11"},
		"the head counts":          {workers{fresh(headed, 1, ample), fresh(headed, 1, ample)}, "0-1 2-7"},
		"who can hold the head":    {workers{fresh(headed, 1, 400), fresh(headed, 1, 800)}, "4-7 0-3"},
		"a block in the middle":    {workers{fresh(toyModel{1, 9, 1}, 1, 9), fresh(toyModel{1, 9, 1}, 1, 1), fresh(toyModel{1, 9, 1}, 1, 1)}, "1-1 0-0 2-2"},
		"too slow to help":         {workers{fresh(even, 100, ample), fresh(even, 1, ample)}, "0-11 none"},
		"slow, but has the memory": {workers{fresh(even, 100, 1100), fresh(even, 1, ample)}, "0-10 11-11"},
		"more workers than layers": {workers{fresh(evenModel(2), 1, ample), fresh(evenModel(2), 2, ample), fresh(evenModel(2), 2, ample)}, "none 0-0 1-1"},
		"the order stays":          {workers{holding(1, 8, 11), holding(1, 0, 3)}, "6-11 0-5"},
		"a small gain moves none":  {workers{holding(100, 0, 5), holding(120, 6, 11)}, "0-5 6-11"},
	} {
		ranges, c := newProblem(test.workers).divide()
		var got []string
		for _, r := range ranges {
			got = append(got, map[bool]string{true: "none", false: r.String()}[r.IsEmpty()])
		}
		if strings.Join(got, " ") != test.want || c.excess != 0 {
			t.Errorf("%s: got %s with an excess of %d, want %s", name, got, c.excess, test.want)
		}
	}
}

func drawCandidates(t *rapid.T, m toyModel, most int) (candidates []candidate) {
	for i := range rapid.IntRange(1, most).Draw(t, "workers") {
		bytes := rapid.Int64Range(0, 1500).Draw(t, fmt.Sprint("bytes ", i))
		c := candidate{Capacity: m.capacity(rapid.Int64Range(1, 20).Draw(t, "speed"), bytes, bytes*rapid.Int64Range(1, 3).Draw(t, "offload"))}
		c.had.First = rapid.IntRange(0, len(m)).Draw(t, "had")
		c.had.End = rapid.IntRange(c.had.First, len(m)).Draw(t, "had up to")
		candidates = append(candidates, c)
	}
	return candidates
}

func TestEveryBlockIsInOnePart(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		m := toyModel(rapid.SliceOfN(rapid.Int64Range(1, 500), 1, 12).Draw(t, "model"))
		candidates := drawCandidates(t, m, protocol.MaxParts)
		ranges, c := newProblem(candidates).divide()
		holders, starts := make([]int, len(m)), true
		for i, r := range ranges {
			for block := r.First; block < r.End; block++ {
				holders[block]++
			}
			starts = starts && (r.IsEmpty() || r.End <= candidates[i].Starts[r.First])
		}
		if slices.Min(holders) != 1 || slices.Max(holders) != 1 || starts != (c.excess == 0) {
			t.Fatalf("the ranges are %v, with an excess of %d", ranges, c.excess)
		}
	})
}

// TestNoDivisionIsBetter tries every way to divide the blocks between two workers, and among more in the order that was chosen.
func TestNoDivisionIsBetter(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		m := toyModel(rapid.SliceOfN(rapid.Int64Range(1, 500), 1, 7).Draw(t, "model"))
		candidates := drawCandidates(t, m, 4)
		judge := func(ranges []protocol.Range) (starts, holds bool, slowest float64) {
			starts, holds = true, true
			for i, r := range ranges {
				var bytes int64
				for _, size := range m[r.First:r.End] {
					bytes += size
				}
				starts = starts && (r.IsEmpty() || r.End <= candidates[i].Starts[r.First])
				holds, slowest = holds && bytes <= candidates[i].MemoryBytes, math.Max(slowest, float64(bytes)/float64(candidates[i].BytesPerSecond))
			}
			return starts, holds, slowest
		}
		p := newProblem(candidates)
		chosen, _ := p.divide()
		starts, holds, slowest := judge(chosen)
		ranges := make([]protocol.Range, len(candidates))
		var try func(order []int, first int)
		try = func(order []int, first int) {
			for end := first; len(order) > 0 && end <= len(m); end++ {
				ranges[order[0]] = protocol.Range{First: first, End: end}
				try(order[1:], end)
			}
			if len(order) > 0 || first < len(m) {
				return
			}
			if s, h, seconds := judge(ranges); s && !starts || h && (!holds || seconds*tolerance*tolerance < slowest) {
				t.Fatalf("%v is better than %v", ranges, chosen)
			}
		}
		order, _ := p.chooseOrder()
		try(order, 0)
		if len(order) == 2 {
			try([]int{order[1], order[0]}, 0)
		}
	})
}

func BenchmarkDivide(b *testing.B) {
	m := append(toyModel{900}, evenModel(93)...)
	var candidates []candidate
	for i := range int64(protocol.MaxParts) {
		candidates = append(candidates, candidate{Capacity: m.capacity(10+i*7%13, 400+100*i, ample)})
	}
	for b.Loop() {
		newProblem(candidates).divide()
	}
}
