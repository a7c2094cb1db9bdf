//go:build cuda

package cuda

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
)

// copying puts each borrowed matrix in VRAM, so that these tests need no cache of experts there.
type copying struct {
	*Device
	copies map[*byte]driver.Memory
}

func (c copying) Borrow(m kernels.Matrix) device.Matrix {
	memory, isCopied := c.copies[&m.Data[0]]
	if !isCopied {
		memory = must(c.context.Alloc(len(m.Data)))
		must(0, c.send(memory, m.Data))
		c.copies[&m.Data[0]] = memory
	}
	return c.MatrixAt(m.Format, m.Rows, m.Cols, &block{memory: memory}, 0)
}

func onGPU(t *testing.T, limits device.Limits) device.Device {
	return copying{newGPU(t, limits), map[*byte]driver.Memory{}}
}

func onCPU(t *testing.T, limits device.Limits) device.Device {
	return newCPU(t, must(kernels.ChooseISA("")), limits)
}

// lastLogits computes tokens in chunks that end at ends, and returns the logits of the last few.
func lastLogits(t *testing.T, path string, open func(*testing.T, device.Limits) device.Device, tokens []int32,
	ends ...int) (logits []float32) {
	const wanted = 4
	file := must(gguf.Open(path))
	defer file.Close()
	m, capacity := must(model.Describe(file)), model.Capacity{PrefillRows: len(tokens), DecodeRows: wanted}
	d := open(t, m.Limits(capacity))
	var routed *moe.Backend
	var job *experts.Job
	if m.Experts > 0 {
		cache := must(experts.Open(file, m.ExpertShape, 1<<31, experts.VRAM{}, experts.Options{}, slog.New(slog.DiscardHandler)))
		defer cache.Close()
		routed, job = moe.OnCPU(d, cache, m.ExpertShape), cache.NewJob()
	}
	if err := m.Load(t.Context(), d, routed, capacity); err != nil {
		t.Fatal(err)
	}
	if table := must(m.OpenTable(file, nil, slog.New(slog.DiscardHandler))); table != nil {
		defer table.Close()
	}
	newPage := func(bytes int) device.Page {
		page := must(d.NewPage(max(1, bytes)))
		t.Cleanup(page.Free)
		return page
	}
	pass, part := must(m.NewPass(len(tokens))), model.Segment{State: newPage(m.StateBytes()), Job: job}
	for range round.Pieces(len(tokens), kernels.PagePositions) {
		part.Pages = append(part.Pages, newPage(m.PageBytes()))
	}
	for _, end := range ends {
		part.Before, part.Tokens = tokens[max(0, part.Position-m.TokensBefore):part.Position], tokens[part.Position:end]
		part.Logits = min(len(part.Tokens), max(0, end-len(tokens)+wanted))
		for pass.Begin([]model.Segment{part}); !pass.IsDone(); {
			must(pass.Step())
		}
		err := pass.Logits(func(outputs []model.Output) {
			for _, o := range outputs {
				logits = append(logits, o.Logits...)
			}
		})
		if err != nil {
			t.Fatal(err)
		}
		part.Position = end
	}
	return logits
}

// The GPU takes the prompt in chunks of which the last are single tokens, and the CPU takes it whole.
func TestModelsGiveTheBitsOfTheCPU(t *testing.T) {
	paths := map[string]string{"dense": testmodel.GGUF(t, "dense", "bf16"), "moe": testmodel.GGUF(t, "moe", "q8_0")}
	for _, family := range testmodel.Families() {
		paths[family], _, _ = testmodel.Family(t, family)
	}
	tokens := slices.Repeat(testmodel.Expected(t, "moe").Tokens, 2)[:kernels.PagePositions+2]
	for name, path := range paths {
		t.Run(name, func(t *testing.T) {
			n := len(tokens)
			got, want := lastLogits(t, path, onGPU, tokens, 5, n-2, n-1, n), lastLogits(t, path, onCPU, tokens, n)
			if at := differs(got, want); at >= 0 || len(want) == 0 {
				t.Errorf("logit %d of %d is %g, want %g", at, len(want), got[at], want[at])
			}
		})
	}
}

func TestALongContextGivesTheBitsOfTheCPU(t *testing.T) {
	const n = spanPositions + 20
	path, tokens := testmodel.GGUF(t, "dense", "bf16"), slices.Repeat(testmodel.Expected(t, "dense").Tokens, 20)[:n]
	got, want := lastLogits(t, path, onGPU, tokens, n), lastLogits(t, path, onCPU, tokens, n)
	if at := differs(got, want); at >= 0 {
		t.Errorf("logit %d is %g, want %g", at, got[at], want[at])
	}
}
