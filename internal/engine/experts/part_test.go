package experts

import (
	"bytes"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/trace"
)

// part shares f's file.
func (f fixture) part(from, to int) *fixture {
	f.shape = f.shape.Part(from, to)
	return &f
}

func TestPartsShareThePackAndProfileOfTheWholeModel(t *testing.T) {
	whole, dir := newFixture(t, 1), t.TempDir()
	opts := Options{Pack: whole.pack(t, filepath.Join(dir, "pack")),
		Profile: filepath.Join(dir, "profile"), Prefetch: PrefetchAll}
	front, back := whole.part(0, 2), whole.part(2, 4)
	a, b, all := front.shape.Sizes(opts).All, back.shape.Sizes(opts).All, whole.shape.Sizes(opts).All
	if a != 8*whole.slot || a+b != all {
		t.Errorf("the parts have %d and %d bytes of experts, and the whole %d", a, b, all)
	}

	first, second := front.open(t, 8*whole.slot, opts), back.open(t, 6*whole.slot, opts)
	var lines bytes.Buffer
	stop, err := second.Record(&lines)
	must(t, err)
	job := second.NewJob()
	job.Prompt([]int32{1})
	front.step(t, first, route(first.NewJob(), true, 0, 1, 2))
	back.step(t, second, route(job, true, 2, 5, 6))
	if got := presentKeys(first); !slices.Equal(got, []int{0, 1, 2, 3, 4, 5, 6, 7}) ||
		!first.Snapshot().Packed || !second.Snapshot().Packed {
		t.Errorf("the first part holds %v and should hold its layer; both should read the pack", got)
	}
	must(t, stop())
	recorded, err := trace.Read(&lines)
	must(t, err)
	if recorded.Layers != 3 || !slices.Equal(recorded.Tokens[0].Keys, []int32{13, 14}) {
		t.Errorf("the second part's trace has %d layers and the keys %v", recorded.Layers, recorded.Tokens[0].Keys)
	}

	must(t, first.Close())
	must(t, second.Close())
	files, err := opts.Files(whole.file, whole.shape)
	must(t, err)
	counts, err := profile.LoadCounts(files.Profile, files.Model)
	must(t, err)
	if got := whole.shape.own().Ranked(counts.Uses)[:4]; !slices.Equal(got, []int{1, 2, 13, 14}) {
		t.Errorf("the profile ranks %v first, and not what the two parts used", got)
	}
	if got := presentKeys(back.open(t, 6*whole.slot, opts)); !slices.Equal(got, []int{13, 14}) {
		t.Errorf("the second part warms with %v", got)
	}
}

func TestPartWithOnlyDenseLayers(t *testing.T) {
	f := newFixture(t, 1).part(1, 2)
	c := f.open(t, 0, Options{Prefetch: PrefetchAll})
	job := c.NewJob()
	job.Prompt([]int32{1})
	must(t, job.ReadSummary(job.AppendSummary(nil)))
	c.EndStep([]Row{{Job: job, Decode: true}})
	c.Resize(0)
	if s := c.Snapshot(); s.ModelBytes != 0 || f.shape.Sizes(Options{}) != (Sizes{}) {
		t.Errorf("it has %d bytes of experts", s.ModelBytes)
	}
}
