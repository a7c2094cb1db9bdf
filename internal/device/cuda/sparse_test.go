//go:build cuda

package cuda

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver/cudatest"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// withPages gives the segments random pages and states of that size, and counts their rows.
func (b *bench) withPages(bytes int, segments ...device.Segment) (_ []device.Segment, rows int) {
	segments = slices.Clone(segments)
	for i := range segments {
		s := &segments[i]
		s.State, rows = b.page(bytes), rows+s.Skip+s.Rows
		for range round.Pieces(s.Position+s.Rows, kernels.PagePositions) {
			s.Pages = append(s.Pages, b.page(bytes))
		}
	}
	return segments, rows
}

// shrinkSparse makes a GPU take its rows in several groups.
func (b *bench) shrinkSparse(bytes int) {
	if d, isGPU := b.Device.(*Device); isGPU {
		d.scratch.sparse = d.scratch.sparse.Slice(0, bytes)
	}
}

func entriesAt(offset, size, ratio int) device.Entries {
	return device.Entries{EntryDims: kernels.EntryDims{Size: size, Ratio: ratio}, Offset: offset}
}

func TestStoreEntriesMatchesItsTwin(t *testing.T) {
	twins(t, func(b *bench) {
		for _, ratio := range []int{2, 4, 128} {
			entries := entriesAt(128, 96, ratio)
			segments, rows := b.withPages(entries.Offset+entries.Bytes()+64,
				device.Segment{Rows: 11, Position: 121}, device.Segment{Position: 9}, device.Segment{Skip: 2, Rows: 5})
			b.StoreEntries(b.view(rows, entries.Size), segments, entries)
		}
	})
}

func TestChooseMatchesItsTwin(t *testing.T) {
	for name, c := range map[string]struct {
		heads, size, ratio, chosen int
		hasWeights                 bool
		segments                   []device.Segment
	}{
		"from the first choice on": {bundleQueries + 3, 32, 4, 5, true, []device.Segment{{Rows: 9, Position: 19}, {Skip: 1, Rows: 2}}},
		"many blocks":              {4, 32, 2, 300, false, []device.Segment{{Rows: 3, Position: 1400}, {Rows: 1, Position: 700}}},
		"an entry in each page":    {2, kernels.MaxIndexDim, 64, 1, true, []device.Segment{{Rows: 2, Position: 254}}},
		// With one head, half of the scores are 0.
		"ties": {1, 32, 2, 450, false, []device.Segment{{Rows: 2, Position: 1200}}},
	} {
		t.Run(name, func(t *testing.T) {
			twins(t, func(b *bench) {
				b.shrinkSparse(2 * device.ScoreBytes(702))
				keys := entriesAt(128, c.size, c.ratio)
				segments, rows := b.withPages(keys.Offset+keys.Bytes(), c.segments...)
				index := device.Index{Keys: keys, Queries: b.view(rows, c.heads*c.size)}
				if c.hasWeights {
					index.Weights = b.view(rows, c.heads)
				}
				b.Choose(b.view(rows, c.chosen), segments, index)
			})
		})
	}
}

func TestTheEarliestOfEqualBlocksAreChosen(t *testing.T) {
	b, keys := newBench(t, newGPU(t, testLimits())), entriesAt(0, 32, 2)
	segments, _ := b.withPages(keys.Bytes(), device.Segment{Rows: 1, Position: 1100})
	choice := b.buffer(1, 5)
	b.Choose(choice, segments, device.Index{Keys: keys, Queries: must(b.NewBuffer(1, keys.Size))})
	if got := b.Read(choice, 0); !slices.Equal(got, []float32{0, 1, 2, 3, 4}) {
		t.Errorf("chose %v", got)
	}
}

// choice has random blocks for the segments' rows, from row 1 on.
func (b *bench) choice(segments []device.Segment, ratio, chosen int) device.Buffer {
	values := make([]float32, chosen)
	for _, s := range segments {
		values = append(values, make([]float32, s.Skip*chosen)...)
		for i := range s.Rows {
			blocks := b.random.Perm(max(chosen, (s.Position+i+1)/ratio))[:chosen]
			slices.Sort(blocks)
			for _, block := range blocks {
				values = append(values, float32(block))
			}
		}
	}
	choice := b.view(len(values)/chosen, chosen)
	b.Write(choice, values)
	return choice
}

func TestSparseAttentionMatchesItsTwin(t *testing.T) {
	type segments = []device.Segment
	latent := kernels.HeadDims{Key: 64, Value: 64, IsLatent: true}
	for name, c := range map[string]struct {
		heads         device.Heads
		ratio, chosen int // with none chosen, there is no choice
		segments      segments
	}{
		"blocks": {
			device.Heads{Queries: 4, KVs: 2, Dims: dims(32, 80)}, 4, 3,
			segments{{Rows: 8, Position: 12}, {Position: 9}, {Skip: 1, Rows: 2}, {Rows: 2, Position: 190}},
		},
		"blocks of two spans": {
			device.Heads{Queries: bundleQueries + 1, KVs: 1, Dims: kernels.HeadDims{Key: 48, Value: 32, IsLatent: true}}, 32, 16,
			segments{{Rows: 2, Position: 703}},
		},
		"chosen entries beside a ring": {
			device.Heads{Queries: 2, KVs: 1, Dims: latent, Window: 70, Ring: 3}, 4, 6,
			segments{{Rows: 6}, {Skip: 1, Rows: 2, Position: 26}, {Rows: 3, Position: 382}},
		},
		"all entries": {
			device.Heads{Queries: 2, KVs: 1, Dims: latent, Window: 8}, 128, 0, segments{{Rows: 3, Position: 126}, {Rows: 1, Position: 400}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			twins(t, func(b *bench) {
				heads := c.heads
				heads.Scale, heads.Offset, heads.Sinks, heads.Sparsity.Ratio = 0.2, 4096, b.input(1, heads.Queries), c.ratio
				if heads.Window > 0 {
					heads.Sparsity.Entries = entriesAt(128, heads.Dims.Key, c.ratio)
				}
				segments, rows := b.withPages(heads.Offset+max(1, heads.Ring)*heads.Bytes(), c.segments...)
				if c.chosen > 0 {
					heads.Sparsity.Choice, heads.Sparsity.ChoiceRow = b.choice(segments, c.ratio, c.chosen), 1
				}
				queries := b.input(rows, heads.Queries*heads.Dims.Key)
				b.Attend(b.buffer(rows, heads.Queries*heads.Dims.Value), queries, segments, heads)
				b.shrinkSparse(heads.GatheredBytes(max(3*kernels.PagePositions, (c.chosen+1)*c.ratio)))
				b.Attend(b.buffer(rows, heads.Queries*heads.Dims.Value), queries, segments, heads)
			})
		})
	}
}

func TestSparseAttentionReadsOnlyWhatARowSees(t *testing.T) {
	b, heads := newBench(t, newGPU(t, testLimits())), device.Heads{Queries: 1, KVs: 1, Dims: dims(16, 16), Scale: 0.5}
	segments, _ := b.withPages(heads.Bytes(), device.Segment{Rows: 1, Position: 4*kernels.PagePositions + 1})
	heads.Sparsity = device.Sparsity{Ratio: 4, Choice: b.input(1, 2)}
	b.Write(heads.Sparsity.Choice, []float32{17, 50}) // in pages 1 and 3
	query, want, got := b.input(1, 16), b.buffer(1, 16), b.buffer(1, 16)
	b.Attend(want, query, segments, heads)
	segments[0].Pages[0], segments[0].Pages[2] = &page{}, &page{} // at the null address, where a read is a fault
	b.Attend(got, query, segments, heads)
	if differs(b.read(got, 0, 1), b.read(want, 0, 1)) >= 0 {
		t.Error("the result changed")
	}
}

func TestARowThatOutgrowsTheSparseScratchIsRefusedByName(t *testing.T) {
	d := must(newDevice(cudatest.Open(t), device.Limits{}))
	t.Cleanup(func() { d.Close() })
	b, keys := newBench(t, d), entriesAt(0, 32, 2)
	segments, _ := b.withPages(keys.Bytes(), device.Segment{Rows: 1, Position: 9})
	b.Choose(b.input(1, 1), segments, device.Index{Keys: keys, Queries: b.input(1, keys.Size)})
	if err := d.Err(); err == nil || !strings.Contains(err.Error(), "sparse attention at position 9") {
		t.Errorf("got %v", err)
	}
}
