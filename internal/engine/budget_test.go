package engine

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestEveryPartHasRoomForAPictureInOneChunk(t *testing.T) {
	path, _, _ := testmodel.Family(t, "gemma4_moe")
	file := openFile(t, path)
	layers, err := model.ParseSelection("2/2")
	if err != nil {
		t.Fatal(err)
	}
	m, settings, err := describe(file, Config{Threads: 1, Layers: layers})
	if err != nil {
		t.Fatal(err)
	}
	for settings.Parts = 2; settings.Parts <= ring.MaxParts; settings.Parts++ {
		settings.MemoryBytes, settings.IsShare = 1, true
		needs, err := planner.Measure(m, settings)
		settings.MemoryBytes = needs.LeastBytes
		b, planErr := planner.Plan(m, settings, nil)
		own := ring.PartInfo{PrefillRows: b.PrefillRows}
		rows := own.Within(slices.Repeat([]ring.PartInfo{own}, settings.Parts), true).PrefillRows
		if err != nil || planErr != nil || rows < model.UsualBidirectionalRows {
			t.Errorf("%d parts in the least memory have chunks of %d (%v, %v)", settings.Parts, rows, err, planErr)
		}
	}
}

// slabCard takes VRAM for pages in slabs.
type slabCard struct {
	device.Card
	slabBytes int64
}

func (c slabCard) Needs(device.Limits) device.Needs { return device.Needs{Slab: c.slabBytes} }

func TestTheSlabOfAPicturesRingIsNotLeftToKV(t *testing.T) {
	path, _, _ := testmodel.Family(t, "gemma4_moe")
	m, settings, err := describe(openFile(t, path), Config{Threads: 1, MemoryBytes: 1 << 30})
	if err != nil {
		t.Fatal(err)
	}
	card := devicetest.New(t, 1<<30)
	defer card.Close()
	// KV, with the unused parts of its slabs, and the experts may take this much.
	mostBytes := func(slabBytes int64) int64 {
		b, err := planner.Plan(m, settings, slabCard{card, slabBytes})
		if err != nil {
			t.Fatal(err)
		}
		return b.SharedBytes + planner.SlackBytes(m, device.Needs{Slab: slabBytes})
	}
	const slabBytes = 32 << 20
	if left := mostBytes(0) - mostBytes(slabBytes); left != slabBytes {
		t.Errorf("%d bytes are left for the ring's slab", left)
	}
}
