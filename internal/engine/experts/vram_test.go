package experts_test

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/test/property"
)

type tiers struct {
	*experts.Cache
	t     *testing.T
	card  *devicetest.Card
	file  *gguf.File
	shape experts.Shape
	slot  int64
	want  map[[3]int][]byte
	log   bytes.Buffer
	link  float64 // in bytes per second, for copies ahead
}

// endlessLink copies any number of experts in the shortest pause.
const endlessLink = 1e15

func newTiers(t *testing.T, layers int) *tiers {
	s := &tiers{t: t, card: devicetest.New(t, 1<<30)}
	t.Cleanup(func() { s.card.Close() })
	s.file, s.shape, s.slot, s.want = experts.Fixture(t)
	s.shape.Layers = s.shape.Layers[:layers]
	return s
}

func (s *tiers) open(ramBytes, vramBytes int64, copies func(int) int, opts experts.Options) {
	vram := experts.VRAM{GPU: s.card, Bytes: vramBytes, Copies: copies, AheadBytesPerSecond: s.link}
	c, err := experts.Open(s.file, s.shape, ramBytes, vram, opts, slog.New(slog.NewTextHandler(&s.log, nil)))
	if err != nil {
		s.t.Fatal(err)
	}
	s.Cache = c
	s.t.Cleanup(func() { c.Close() })
}

// take checks the bytes of what a fetch gave, and adds the experts to got.
func (s *tiers) take(got *[]int32, layer int, inVRAM bool, next func() ([]experts.Handle, error)) (more bool, err error) {
	handles, err := next()
	for _, h := range handles {
		*got = append(*got, int32(h.Expert))
		for i := range s.shape.Layers[layer] {
			var matrix []byte
			want := s.want[[3]int{layer, h.Expert, i}]
			if inVRAM {
				block, offset := h.InVRAM(i)
				matrix = s.card.Read(block, offset, len(want))
			} else {
				matrix = h.Matrix(i)
			}
			if !bytes.Equal(matrix, want) {
				s.t.Errorf("layer %d, expert %d, matrix %d has the wrong bytes", layer, h.Expert, i)
			}
		}
	}
	return len(handles) > 0, err
}

// drain uses the fetches as a back end does, and returns the experts that came from each. inRAM may be nil.
func (s *tiers) drain(layer int, inVRAM, inRAM *experts.Fetch) (onGPU, onCPU []int32, err error) {
	defer inVRAM.Close()
	if inRAM != nil {
		for more := true; more && err == nil; {
			if _, err = s.take(&onGPU, layer, true, inVRAM.Ready); err == nil {
				more, err = s.take(&onCPU, layer, false, inRAM.Next)
			}
		}
		inRAM.Close()
	}
	for more := true; more && err == nil; {
		more, err = s.take(&onGPU, layer, true, inVRAM.Next)
	}
	slices.Sort(onGPU)
	slices.Sort(onCPU)
	return onGPU, onCPU, err
}

func (s *tiers) step(r experts.Routing) {
	s.t.Helper()
	if _, _, err := s.drain(r.Layer, s.Fetch(r), nil); err != nil {
		s.t.Fatal(err)
	}
	s.EndStep(r.Rows)
}

func TestTiersGiveEachExpertOnceWhateverHappens(t *testing.T) {
	s, layers, injected := newTiers(t, 4), []int{0, 2, 3}, errors.New("injected")
	sizes := s.shape.Sizes(experts.Options{})
	property.Check(t, func(t *rapid.T) {
		var reads atomic.Int64
		failEvery := rapid.SampledFrom([]int64{1 << 60, 1 << 60, 23}).Draw(t, "failEvery")
		size := rapid.Int64Range(sizes.Floor, sizes.All)
		vramBytes, most := size.Draw(t, "vram"), rapid.IntRange(0, 3).Draw(t, "copies")
		s.link = rapid.SampledFrom([]float64{0, endlessLink}).Draw(t, "link")
		s.open(size.Draw(t, "ram"), vramBytes, func(misses int) int { return min(misses, most) }, experts.Options{
			Policy:   rapid.SampledFrom(policy.Names()).Draw(t, "policy"),
			Prefetch: rapid.SampledFrom(experts.PrefetchModes()).Draw(t, "prefetch"),
			WrapReader: experts.Intercept(func(file io.ReaderAt, p []byte, offset int64) (int, error) {
				if reads.Add(1)%failEvery == 0 {
					return 0, injected
				}
				return file.ReadAt(p, offset)
			}),
		})
		defer s.Close()
		job := s.NewJob()
		draw := func(layer, rows int, decode bool) experts.Routing {
			var chosen []int32
			for range rows {
				chosen = append(chosen, rapid.SliceOfNDistinct(rapid.Int32Range(0, 7), 2, 2, rapid.ID).Draw(t, "experts")...)
			}
			return experts.Route(job, decode, layer, chosen...)
		}
		for range 4 {
			rows, decode, splits := rapid.IntRange(1, 4).Draw(t, "rows"),
				rapid.Bool().Draw(t, "decode"), rapid.Bool().Draw(t, "splits")
			var r experts.Routing
			for i, layer := range layers {
				// A draw may end the run, and the cache cannot close while a Fetch is open.
				r = draw(layer, rows, decode)
				next := draw(layers[(i+1)%len(layers)], rows, decode)
				var inVRAM, inRAM *experts.Fetch
				if splits {
					inVRAM, inRAM = s.Split(r)
				} else {
					inVRAM = s.Fetch(r)
				}
				if s.WantsLookahead(r.Rows) && i+1 < len(layers) {
					s.Lookahead(next)
				}
				onGPU, onCPU, err := s.drain(layer, inVRAM, inRAM)
				got, want := slices.Sorted(slices.Values(append(onGPU, onCPU...))),
					slices.Compact(slices.Sorted(slices.Values(r.Experts)))
				if !errors.Is(err, injected) && (err != nil || !slices.Equal(got, want)) {
					t.Fatalf("got the experts %v and %v, want %v", got, err, want)
				}
			}
			s.EndStep(r.Rows)
			if rapid.Bool().Draw(t, "new RAM") {
				ramBytes := rapid.Int64Range(sizes.Floor, sizes.All).Draw(t, "RAM")
				err := s.SetRAM(ramBytes)
				if held := s.Snapshot().CapacityBytes; err != nil || held > ramBytes || held != s.card.PinnedBytes() {
					t.Fatalf("a tier of %d bytes in RAM holds %d, with %d pinned (%v)", ramBytes, held, s.card.PinnedBytes(), err)
				}
			}
			bytes := rapid.SampledFrom([]int64{vramBytes, vramBytes, vramBytes / 2, 0}).Draw(t, "size")
			s.Resize(bytes)
			if held := s.card.HeldBytes(); held != s.Snapshot().VRAM.CapacityBytes || held > max(bytes, sizes.Floor) {
				t.Fatalf("a tier of %d bytes holds %d, and says %+v", bytes, held, s.Snapshot().VRAM)
			}
		}
		if _, pins := s.Settle(); pins != 0 {
			t.Fatalf("%d pins are left", pins)
		}
	})
}

func TestAHitInVRAMNeedsNeitherRAMNorDisk(t *testing.T) {
	s := newTiers(t, 1)
	s.open(2*s.slot, 6*s.slot, nil, experts.Options{})
	job := s.NewJob()
	s.step(experts.Route(job, true, 0, 0, 1))
	s.step(experts.Route(job, true, 0, 2, 3))
	s.step(experts.Route(job, true, 0, 4, 5))
	if u := job.TakeUsage(); u.Misses != 6 || u.GPU.VRAMMisses != 6 ||
		u.GPU.MissesCopied != 6 || u.GPU.BytesCopied != 6*s.slot || u.BytesRead == 0 {
		t.Errorf("six cold experts cost %+v and %+v", u, u.GPU)
	}
	s.step(experts.Route(job, true, 0, 0, 1, 2, 3, 4, 5))
	if u := job.TakeUsage(); u.Hits != 6 || u.GPU.VRAMHits != 6 || u.GPU.BytesCopied != 0 || u.BytesRead != 0 {
		t.Errorf("six experts in VRAM cost %+v and %+v", u, u.GPU)
	}
}

func TestSplitCopiesTheMostRecentlyUsedMisses(t *testing.T) {
	s, copies := newTiers(t, 1), 0
	s.open(8*s.slot, 4*s.slot, func(int) int { return copies }, experts.Options{})
	job := s.NewJob()
	split := func(chosen ...int32) (onGPU, onCPU []int32) {
		inVRAM, inRAM := s.Split(experts.Route(job, true, 0, chosen...))
		onGPU, onCPU, err := s.drain(0, inVRAM, inRAM)
		if err != nil {
			t.Fatal(err)
		}
		return onGPU, onCPU
	}
	s.step(experts.Route(job, true, 0, 0, 1))
	split(2, 7)
	split(6, 4)
	job.TakeUsage()
	copies = 2
	if onGPU, onCPU := split(2, 3, 4, 5, 6, 0); !slices.Equal(onGPU, []int32{0, 4, 6}) || !slices.Equal(onCPU, []int32{2, 3, 5}) {
		t.Errorf("the GPU got %v and the CPU %v", onGPU, onCPU)
	}
	if u := job.TakeUsage().GPU; u.VRAMHits != 1 || u.VRAMMisses != 5 || u.MissesCopied != 2 || u.MissesOnCPU != 3 {
		t.Errorf("the split is counted as %+v", u)
	}
}

func TestPrefillCopiesTheWholeNextLayerAhead(t *testing.T) {
	s, all := newTiers(t, 3), []int32{0, 1, 2, 3, 4, 5, 6, 7}
	s.open(2*s.slot, 15*s.slot, nil, experts.Options{})
	job := s.NewJob()
	fetch := s.Fetch(experts.Route(job, false, 0, all...))
	s.Lookahead(experts.Route(job, false, 2, all[:6]...))
	if _, _, err := s.drain(0, fetch, nil); err != nil {
		t.Fatal(err)
	}
	if inVRAM, _ := s.Settle(); !slices.Equal(inVRAM[8:], []int{8, 9, 10, 11, 12, 13}) {
		t.Errorf("before the next layer asks, VRAM holds %v", inVRAM)
	}
}

func TestASplitThatKeepsTheCPUBusyCopiesTheLikeliestOfTheNextLayer(t *testing.T) {
	s := newTiers(t, 3)
	s.link = endlessLink
	s.open(s.shape.Sizes(experts.Options{}).All, 12*s.slot, func(int) int { return 0 }, experts.Options{})
	s.Settle()
	job := s.NewJob()
	split := func(layer int, chosen []int32, next experts.Routing) (onGPU []int32) {
		r := experts.Route(job, true, layer, chosen...)
		inVRAM, inRAM := s.Split(r)
		if s.WantsLookahead(r.Rows) {
			s.Lookahead(next)
		}
		onGPU, _, err := s.drain(layer, inVRAM, inRAM)
		if err != nil {
			t.Fatal(err)
		}
		return onGPU
	}
	guess := experts.Route(job, true, 2, 4, 5)
	guess.Weights = []float32{0.2, 0.8}
	for _, c := range []struct{ chosen, want []int32 }{{[]int32{0, 1}, nil}, {[]int32{0, 1, 2, 3}, []int32{5}}} {
		split(0, c.chosen, guess)
		if got := split(2, []int32{4, 5}, guess); !slices.Equal(got, c.want) {
			t.Errorf("after the CPU computed %v, the GPU has %v of the next layer, want %v", c.chosen, got, c.want)
		}
	}
	if u := job.TakeUsage(); u.Prefetched != 1 || u.PrefetchUsed != 1 || u.GPU.BytesCopied != s.slot {
		t.Errorf("it is counted as %+v and %+v", u, u.GPU)
	}
}

// fourAtOnce routes tokens to four experts each.
func fourAtOnce(job *experts.Job, layer int, chosen ...int32) experts.Routing {
	rows := slices.Repeat([]experts.Row{{Job: job, Decode: true}}, len(chosen)/4)
	return experts.Routing{Layer: layer, Rows: rows, Experts: chosen, Weights: slices.Repeat([]float32{0.4, 0.3, 0.2, 0.1}, len(rows))}
}

func TestCopiesAheadOfAFailedPassEndBeforeAResize(t *testing.T) {
	s := newTiers(t, 3)
	s.link, s.shape.TopK = endlessLink, 4
	s.open(s.shape.Sizes(experts.Options{}).All, 12*s.slot, func(int) int { return 0 }, experts.Options{})
	s.Settle()
	job := s.NewJob()
	for range 2 { // The first has no pause before it to go by.
		inVRAM, inRAM := s.Split(fourAtOnce(job, 0, 0, 1, 2, 3))
		s.Lookahead(fourAtOnce(job, 2, 4, 5, 6, 7))
		inRAM.Close()
		inVRAM.Close()
	}
	_, before := s.Settle()
	s.Resize(6 * s.slot)
	if _, after := s.Settle(); before != 2 || after != 0 {
		t.Errorf("there are %d pins before, and %d after", before, after)
	}
}

// A loop may have one layer of experts, which then follows itself.
func TestAnExpertThatThisLayerWaitsForIsNotCopiedAhead(t *testing.T) {
	s := newTiers(t, 1)
	s.link, s.shape.TopK = endlessLink, 4
	s.open(s.shape.Sizes(experts.Options{}).All, 7*s.slot, func(misses int) int { return max(0, misses-3) }, experts.Options{})
	s.Settle()
	job := s.NewJob()
	for _, chosen := range [][]int32{{5, 6, 7, 7}, {0, 1, 2, 3, 4, 5, 6, 7}, {0, 0, 0, 0}} {
		inVRAM, inRAM := s.Split(fourAtOnce(job, 0, chosen...))
		if len(chosen) == 8 {
			s.Lookahead(fourAtOnce(job, 0, 0, 1, 2, 3))
		}
		if _, _, err := s.drain(0, inVRAM, inRAM); err != nil {
			t.Fatal(err)
		}
	}
	if _, pins := s.Settle(); pins != 0 {
		t.Errorf("%d pins are left", pins)
	}
}

func TestALongPromptKeepsWhatItsLaterLayersNeed(t *testing.T) {
	s, all := newTiers(t, 3), []int32{0, 1, 2, 3, 4, 5, 6, 7}
	s.open(s.shape.Sizes(experts.Options{}).All, 6*s.slot, nil, experts.Options{Prefetch: experts.Off})
	job := s.NewJob()
	s.step(experts.Route(job, false, 2, 0, 1))
	for range 200 { // That prompt is forgotten.
		s.step(experts.Route(job, true, 0, 0, 1))
	}
	s.step(experts.Route(job, false, 0, slices.Repeat(all, 4)...))
	if inVRAM, _ := s.Settle(); !slices.Contains(inVRAM, 8) || !slices.Contains(inVRAM, 9) {
		t.Errorf("after the prompt's first layer, VRAM holds %v", inVRAM)
	}
}

func TestVRAMThatCannotBeHadBack(t *testing.T) {
	s := newTiers(t, 1)
	s.open(2*s.slot, 8*s.slot, nil, experts.Options{})
	s.Resize(0)
	s.card.SetSize(3 * s.slot)
	s.Resize(8 * s.slot)
	s.step(experts.Route(s.NewJob(), false, 0, 0, 1, 2, 3, 4, 5, 6, 7))
	if got := s.Snapshot().VRAM.CapacityBytes; got != 3*s.slot || !strings.Contains(s.log.String(), "another program") {
		t.Errorf("the tier has %d bytes, want %d and a warning: %s", got, 3*s.slot, &s.log)
	}
	_, err := experts.Open(s.file, s.shape, 2*s.slot, experts.VRAM{GPU: s.card, Bytes: 4 * s.slot}, experts.Options{}, nil)
	if !errors.Is(err, devicetest.ErrOutOfMemory) || !strings.Contains(err.Error(), "--vram-ratio") {
		t.Errorf("a tier that does not fit gives %v", err)
	}
}
