package experts

import (
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/test/property"
)

// Whatever the size, policy, prefetch, resizing and read errors, a fetch gives
// the right bytes or an error, and the cache stays within its size.
func TestEveryConfigurationGivesTheRightBytes(t *testing.T) {
	f := newFixture(t, 1)
	sizes, layers, injected := f.shape.Sizes(Options{}), []int{0, 2, 3}, errors.New("injected")
	property.Check(t, func(t *rapid.T) {
		var reads atomic.Int64
		failEvery := rapid.SampledFrom([]int64{1 << 60, 1 << 60, 23}).Draw(t, "failEvery")
		limit := rapid.Int64Range(sizes.Floor, sizes.All*5/4).Draw(t, "bytes")
		c := f.open(t, limit, Options{
			Policy:   rapid.SampledFrom(policy.Names()).Draw(t, "policy"),
			Prefetch: rapid.SampledFrom(PrefetchModes()).Draw(t, "prefetch"),
			WrapReader: intercept(func(file io.ReaderAt, p []byte, offset int64) (int, error) {
				if reads.Add(1)%failEvery == 0 {
					return 0, injected
				}
				return file.ReadAt(p, offset)
			}),
		})
		job := c.NewJob()
		draw := func(layer, rows int, decode bool) Routing {
			var experts []int32
			for range rows {
				experts = append(experts, rapid.SliceOfNDistinct(rapid.Int32Range(0, 7), 2, 2, rapid.ID).Draw(t, "experts")...)
			}
			return route(job, decode, layer, experts...)
		}
		for range 5 {
			rows, decode := rapid.IntRange(1, 4).Draw(t, "rows"), rapid.Bool().Draw(t, "decode")
			var r Routing
			for i, layer := range layers {
				r = draw(layer, rows, decode)
				fetch := c.Fetch(r)
				if c.WantsLookahead(r.Rows) && i+1 < len(layers) {
					c.Lookahead(draw(layers[i+1], rows, decode))
				}
				if err := f.drain(t, fetch, r); err != nil && !errors.Is(err, injected) {
					t.Fatal(err)
				}
			}
			c.EndStep(r.Rows)
			if rapid.Bool().Draw(t, "new limit") {
				limit = rapid.Int64Range(sizes.Floor, sizes.All).Draw(t, "limit")
				must(t, c.SetRAM(limit))
			}
			size := limit
			if rapid.Bool().Draw(t, "shrink") {
				size = rapid.Int64Range(0, limit).Draw(t, "size")
			}
			c.Resize(size)
			if s := c.Snapshot(); s.UsedBytes > s.CapacityBytes || s.CapacityBytes > max(size, sizes.Floor) {
				t.Fatalf("a cache of %d bytes uses %d of %d", size, s.UsedBytes, s.CapacityBytes)
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if key := slices.IndexFunc(c.ram.entries, func(e entry) bool { return e.pinned() }); key >= 0 {
			t.Fatalf("expert %d is still pinned", key)
		}
	})
}

func TestSizes(t *testing.T) {
	shape := newFixture(t, 1).shape
	// A matrix is 32 × 128 values of Q8_0, or 4,352 bytes. Slots are whole 4 KiB blocks.
	const large, small = 16384, 12288
	all, floor := int64(16*large+8*small), int64(2*large+2*small)
	for _, c := range []struct {
		opts Options
		want int64
	}{
		{Options{}, 0}, {Options{CacheShare: 0.5}, all / 2}, {Options{CacheBytes: 1}, floor}, {Options{CacheBytes: 1 << 40}, all},
	} {
		if got := shape.Sizes(c.opts); got.All != all || got.Floor != floor || got.Wanted != c.want {
			t.Errorf("Sizes(%+v) = %+v, want all %d, floor %d and wanted %d", c.opts, got, all, floor, c.want)
		}
	}
}

func TestBatchReadsEachExpertOnce(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	c := f.open(t, 2*f.slot, Options{Prefetch: Off})
	a, b := c.NewJob(), c.NewJob()
	r := route(a, true, 0, 0, 1, 1, 2, 2, 0)
	r.Rows[2].Job = b
	f.step(t, c, r)
	if got, want := a.TakeUsage(), (Usage{Misses: 4, BytesRead: 3 * 3 * 4352}); got != want {
		t.Errorf("the first job used %+v, want %+v", got, want)
	}
	if got, want := b.TakeUsage(), (Usage{Misses: 2}); got != want {
		t.Errorf("the job that shared its reads used %+v, want %+v", got, want)
	}
	if again := a.TakeUsage(); again != (Usage{}) {
		t.Errorf("a second take gave %+v", again)
	}
}

func TestPresentExpertsAreGivenWhileOthersArrive(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	var blocking atomic.Bool
	gate := make(chan struct{})
	c := f.open(t, 4*f.slot, Options{WrapReader: intercept(func(file io.ReaderAt, p []byte, offset int64) (int, error) {
		if blocking.Load() {
			<-gate
		}
		return file.ReadAt(p, offset)
	})})
	job := c.NewJob()
	f.step(t, c, route(job, true, 0, 0, 1))
	blocking.Store(true)
	fetch := c.Fetch(route(job, true, 0, 5, 1))
	defer fetch.Close()
	first, _ := fetch.Next()
	close(gate)
	if len(first) != 1 || first[0].Expert != 1 {
		t.Fatalf("got %d handles first, want expert 1 alone", len(first))
	}
	if second, err := fetch.Next(); err != nil || len(second) != 1 || second[0].Expert != 5 {
		t.Fatalf("got %d handles and %v second, want expert 5", len(second), err)
	}
}

func TestLongPromptKeepsWhatDecodeUses(t *testing.T) {
	for _, name := range policy.Names() {
		f := newFixture(t, 1)
		f.shape.Layers = f.shape.Layers[:3] // 16 experts, of which each prompt needs the 14 that decode does not
		c := f.open(t, 10*f.slot, Options{Policy: name, Prefetch: Off})
		running := c.NewJob()
		for range 16 {
			f.step(t, c, route(running, true, 0, 6, 7))
		}
		for range 3 {
			f.step(t, c, route(c.NewJob(), false, 0, slices.Repeat([]int32{0, 1, 2, 3, 4, 5}, 200)...))
			f.step(t, c, route(c.NewJob(), false, 2, slices.Repeat([]int32{0, 1, 2, 3, 4, 5, 6, 7}, 200)...))
		}
		running.TakeUsage()
		f.step(t, c, route(running, true, 0, 6, 7))
		if got := running.TakeUsage(); got.Hits != 2 {
			t.Errorf("%s: after the prompts, decode used %+v", name, got)
		}
	}
}

func TestShrinkKeepsTheBestAndClearsTheRest(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	c := f.open(t, 8*f.slot, Options{})
	if got := presentKeys(c); len(got) != 8 {
		t.Fatalf("a cache with room for all loaded only %v", got)
	}
	r := route(c.NewJob(), true, 0, 6, 7)
	f.step(t, c, r)
	c.Resize(2 * f.slot)
	if got := presentKeys(c); !slices.Equal(got, []int{6, 7}) {
		t.Errorf("kept %v, want 6 and 7", got)
	}
	if slices.Max(c.ram.pools[0].mappings[0][2*f.slot:]) != 0 {
		t.Error("the slots that went were not given back")
	}
	f.step(t, c, r)
	c.Resize(1 << 40)
	if len(presentKeys(c)) != 8 {
		t.Error("the cache did not fill again")
	}
}

func TestRaisingTheLimitKeepsTheExpertsAndReadsOnlyTheOthers(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	c := f.open(t, 2*f.slot, Options{Prefetch: Off})
	r := route(c.NewJob(), true, 0, 6, 7)
	f.step(t, c, r)
	bytesOfTwo := c.Snapshot().BytesRead
	for _, slots := range []int64{5, 8} {
		must(t, c.SetRAM(slots*f.slot))
		c.Resize(1 << 40)
	}
	f.step(t, c, route(c.NewJob(), true, 0, 0, 1, 2, 3, 4, 5, 6, 7))
	if got, read := presentKeys(c), c.Snapshot().BytesRead; len(got) != 8 || read != 4*bytesOfTwo || !c.HoldsAll() {
		t.Errorf("it holds %v, and has read %d bytes, where two experts have %d", got, read, bytesOfTwo)
	}
	must(t, c.SetRAM(3*f.slot))
	for slot, ram := range c.ram.pools[0].ram[3:] {
		if slices.Max(ram) != 0 {
			t.Errorf("slot %d was not given back", 3+slot)
		}
	}
}

func TestSnapshotHeatAndCurve(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	c := f.open(t, 3*f.slot, Options{Prefetch: Off})
	job := c.NewJob()
	for range 10 {
		f.step(t, c, route(job, true, 0, 3, 5))
	}
	s := c.Snapshot()
	if s.Hits != 18 || s.Misses != 2 || !slices.Equal(s.Heat[0], []uint32{0, 0, 0, 10, 0, 10, 0, 0}) {
		t.Errorf("got %+v", s)
	}
	for _, point := range s.Curve {
		if want := float64(min(point.Bytes/f.slot, 2)) / 2; point.HitRate != want {
			t.Errorf("the curve has %+v, want a hit rate of %v", point, want)
		}
	}
	if len(s.Curve) == 0 {
		t.Error("there is no curve")
	}
}

func TestDenseModel(t *testing.T) {
	f := newFixture(t, 1)
	f.shape = Shape{Layers: make([][]Matrix, 2)}
	c := f.open(t, 0, Options{Prefetch: PrefetchAll, CacheDir: t.TempDir()})
	job := c.NewJob()
	job.Prompt([]int32{1})
	c.EndStep([]Row{{Job: job, Decode: true}})
	c.Resize(0)
	must(t, c.NewJob().ReadSummary(job.AppendSummary(nil)))
	if s := c.Snapshot(); s.ModelBytes != 0 || c.WantsLookahead(nil) {
		t.Errorf("got %+v", s)
	}
}

func hitLoop(t testing.TB) func() {
	f := newFixture(t, 1)
	c := f.open(t, 1<<30, Options{})
	awaitIdle(c)
	r := route(c.NewJob(), true, 0, 0, 1, 2, 3, 4, 5, 6, 7)
	return func() {
		fetch := c.Fetch(r)
		for handles, _ := fetch.Next(); len(handles) > 0; handles, _ = fetch.Next() {
		}
		fetch.Close()
		c.EndStep(r.Rows)
	}
}

func TestHitsAllocateNothing(t *testing.T) {
	if n := testing.AllocsPerRun(100, hitLoop(t)); n != 0 {
		t.Errorf("a step of hits allocates %v times", n)
	}
}

func BenchmarkEightHits(b *testing.B) {
	for step := hitLoop(b); b.Loop(); {
		step()
	}
}
