package metrics_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/kernels"
	"github.com/sluice/sluice/stages"
)

// slowCard calls beforeCopy for each copy from RAM.
type slowCard struct {
	*devicetest.Card
	beforeCopy func()
}

type slowBlock struct {
	device.Block
	beforeCopy func()
}

func (c slowCard) Allocate(bytes int) (device.Block, error) {
	block, err := c.Card.Allocate(bytes)
	return slowBlock{block, c.beforeCopy}, err
}

func (c slowCard) MatrixAt(format *kernels.Format, rows, cols int, in device.Block, offset int) device.Matrix {
	return c.Card.MatrixAt(format, rows, cols, in.(slowBlock).Block, offset)
}

func (b slowBlock) Write(offset int, src []byte) error {
	b.beforeCopy()
	return b.Block.Write(offset, src)
}

func delayOnTheWayToVRAM(t *testing.T, d *delay) call {
	var armed atomic.Bool
	card := slowCard{devicetest.New(t, 1<<30), func() {
		if armed.Load() {
			d.strike()
		}
	}}
	p := newPipelineOn(t, engine.Config{
		Threads: 1, Experts: experts.Options{Prefetch: experts.Off},
		GPU: planner.GPUOptions{Backend: moe.Offload, Slots: 1, Open: func() (device.Card, error) { return card, nil }},
	})
	p.prefill = around(p.prefill, func(ctx context.Context, task *stages.Task, inner process) error {
		armed.Store(true)
		return inner(ctx, task)
	})
	got := p.runOne(d)
	if got.Error == nil {
		// Decode looks up 3 experts in each of 3 layers, for each of 3 tokens.
		g := got.Stats.Experts.GPU
		if g.Backend != "offload" || g.VRAMHits+g.VRAMMisses != 27 || g.MissesCopied != g.VRAMMisses ||
			g.BytesCopied == 0 || g.CopyMS == 0 {
			t.Errorf("the result has %+v", g)
		}
	}
	return got
}
