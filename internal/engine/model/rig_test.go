package model

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/kernels"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// rig is a loaded model.
type rig struct {
	*Model
	t    *testing.T
	pass *Pass
	job  *experts.Job
}

// rigPositions is the room in each sequence.
const rigPositions = 11 * kernels.PagePositions

func rigCapacity() Capacity { return Capacity{PrefillRows: 2 * rigPositions, DecodeRows: 5} }

func describe(t *testing.T, path string) (*gguf.File, *Model) {
	file := must(gguf.Open(path))
	t.Cleanup(func() { file.Close() })
	return file, must(Describe(file))
}

func newCPU(t *testing.T, m *Model, threads int) *cpu.Device {
	d := must(cpu.New(must(kernels.ChooseISA("")), threads, m.Limits(rigCapacity())))
	t.Cleanup(func() { d.Close() })
	return d
}

// newRig loads the model at path, once change has seen it.
func newRig(t *testing.T, path string, threads int, change func(*Model)) *rig {
	file, m := describe(t, path)
	change(m)
	m.placeMemories()
	return loadRig(t, file, m, threads)
}

func loadRig(t *testing.T, file *gguf.File, m *Model, threads int) *rig {
	d := newCPU(t, m, threads)
	cache := must(experts.Open(file, m.ExpertShape, 1<<20, experts.VRAM{}, experts.Options{}, slog.New(slog.DiscardHandler)))
	t.Cleanup(func() { cache.Close() })
	if table := must(m.OpenTable(file, nil, slog.New(slog.DiscardHandler))); table != nil {
		t.Cleanup(func() { check(table.Close()) })
	}
	check(m.Load(t.Context(), d, moe.OnCPU(d, cache, m.ExpertShape), rigCapacity()))
	return &rig{m, t, must(m.NewPass(rigCapacity().PrefillRows)), cache.NewJob()}
}

func unchanged(*Model) {}

func (r *rig) newPage(bytes int) device.Page {
	if bytes == 0 {
		return nil
	}
	page := must(r.device.NewPage(bytes))
	r.t.Cleanup(page.Free)
	return page
}

// newSequence returns a segment at position 0, which lacks only its tokens.
func (r *rig) newSequence() Segment {
	segment := Segment{State: r.newPage(r.StateBytes()), Job: r.job}
	for range rigPositions / kernels.PagePositions {
		segment.Pages = append(segment.Pages, r.newPage(r.PageBytes()))
	}
	return segment
}

// at returns the segment for some tokens, with the logits of all.
func (p Segment) at(tokens []int32, from, to int) Segment {
	p.Tokens, p.Before, p.Position, p.Logits = tokens[from:to], tokens[:from], from, to-from
	return p
}

func (r *rig) finish() {
	for !r.pass.IsDone() {
		must(r.pass.Step())
	}
}

// logits finishes the pass, and returns the logits of its last segment.
func (r *rig) logits() (all []float32) {
	r.finish()
	check(r.pass.Logits(func(outputs []Output) {
		for _, o := range outputs {
			if o.Segment == len(r.pass.segments)-1 {
				all = append(all, o.Logits...)
			}
		}
	}))
	return slices.Clip(all)
}

func appendLogits(all *[]float32) func([]Output) {
	return func(outputs []Output) {
		for _, o := range outputs {
			*all = append(*all, o.Logits...)
		}
	}
}

func (r *rig) run(segments ...Segment) []float32 {
	r.pass.Begin(segments)
	return r.logits()
}
