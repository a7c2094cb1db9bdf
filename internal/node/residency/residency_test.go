package residency

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

type fake struct {
	bytes     int64
	usedBytes *atomic.Int64 // by all
	loads     atomic.Int64

	isLoaded, isPinned, fails atomic.Bool
}

var errLoad = errors.New("a bad disk")

func (f *fake) Load(context.Context) error {
	if f.fails.Load() {
		return errLoad
	}
	f.usedBytes.Add(f.bytes)
	f.loads.Add(1)
	f.isLoaded.Store(true)
	return nil
}

func (f *fake) Unload() {
	f.isLoaded.Store(false)
	f.usedBytes.Add(-f.bytes)
}

func (f *fake) IsIdle() bool   { return !f.isPinned.Load() }
func (f *fake) IsPinned() bool { return f.isPinned.Load() }

func setOf(totalBytes int64, needs ...Needs) (s *Set, models []*fake) {
	s, usedBytes := New(totalBytes), new(atomic.Int64)
	for _, share := range Divide(totalBytes, needs) {
		models = append(models, &fake{bytes: share.Bytes, usedBytes: usedBytes})
		s.Add(models[len(models)-1], share)
	}
	return s, models
}

const underWay = "the next stage of a job"

// ask starts a Hold, and returns once it has ended or must wait. The channel has its release.
func ask(t *testing.T, slot *Slot, job string) <-chan func() {
	given := make(chan func(), 1)
	go func() {
		if release, err := slot.Hold(t.Context(), job == underWay); err == nil {
			given <- release
		}
	}()
	synctest.Wait()
	return given
}

func TestDivide(t *testing.T) {
	const unit = 1 << 20
	for name, test := range map[string]struct {
		needs []Needs
		want  []Share
	}{
		"all fit":                    {[]Needs{{10, 30}, {10, 30}, {20, 20}}, []Share{{40, true}, {40, true}, {20, true}}},
		"a small one beside a large": {[]Needs{{10, 500}, {20, 20}}, []Share{{80, true}, {20, true}}},
		"large ones take turns":      {[]Needs{{10, 500}, {20, 20}, {10, 60}}, []Share{{80, false}, {20, true}, {60, false}}},
		"no room beside the large":   {[]Needs{{90, 500}, {20, 20}}, []Share{{100, false}, {20, false}}},
	} {
		for i, n := range test.needs {
			test.needs[i], test.want[i].Bytes = Needs{n.LeastBytes * unit, n.WantedBytes * unit}, test.want[i].Bytes*unit
		}
		if got := Divide(100*unit, test.needs); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestASmallModelNeitherWaitsNorDisplaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, models := setOf(100, Needs{10, 500}, Needs{10, 500}, Needs{20, 20})
		defer s.Close()
		(<-ask(t, s.slots[0], "chat"))()
		(<-ask(t, s.slots[2], "embedding"))()
		if !models[0].isLoaded.Load() || models[1].loads.Load() != 0 {
			t.Error("only the models that were used should be loaded, and stay so")
		}
		(<-ask(t, s.slots[1], "other chat"))()
		if models[0].isLoaded.Load() || !models[2].isLoaded.Load() {
			t.Error("the large model should have made room, and the small one not")
		}
	})
}

func TestABusyModelStarvesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := setOf(100, Needs{10, 500}, Needs{10, 500})
		defer s.Close()
		a, b := s.slots[0], s.slots[1]
		first := <-ask(t, a, "first")
		other, later, nextStage := ask(t, b, "other"), ask(t, a, "later"), ask(t, a, underWay)
		if len(other) != 0 || len(later) != 0 || len(nextStage) != 1 {
			t.Fatal("only the job that is under way should get a hold")
		}
		first()
		(<-nextStage)()
		release := <-other
		if synctest.Wait(); len(later) != 0 {
			t.Error("the later job took the memory of a busy model")
		}
		release()
		(<-later)()
	})
}

func TestAPinnedModelStaysAndGoesOnServing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, models := setOf(100, Needs{10, 500}, Needs{10, 500})
		defer s.Close()
		(<-ask(t, s.slots[0], "opens a lease"))()
		models[0].isPinned.Store(true)
		other := ask(t, s.slots[1], "other")
		(<-ask(t, s.slots[0], "uses the lease"))()
		if time.Sleep(time.Minute); len(other) != 0 {
			t.Fatal("a pinned model was unloaded")
		}
		models[0].isPinned.Store(false)
		(<-other)()
	})
}

func TestAFailedLoadOrACancelledWaitLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, models := setOf(100, Needs{10, 500}, Needs{10, 500})
		defer s.Close()
		models[0].fails.Store(true)
		if _, err := s.slots[0].Hold(t.Context(), false); !errors.Is(err, errLoad) {
			t.Fatal(err)
		}
		models[0].fails.Store(false)
		defer (<-ask(t, s.slots[0], "again"))()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := s.slots[1].Hold(ctx, false); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		(<-ask(t, s.slots[0], "is not held back"))()
	})
}

func TestEveryJobGetsItsModelWithinTheBudget(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		const totalBytes = 1 << 30
		needs := make([]Needs, rapid.IntRange(1, 6).Draw(t, "models"))
		for i := range needs {
			least := rapid.Int64Range(1, totalBytes).Draw(t, "least")
			needs[i] = Needs{least, least * rapid.Int64Range(1, 4).Draw(t, "growth")}
		}
		s, models := setOf(totalBytes, needs...)
		var jobs sync.WaitGroup
		for job, i := range rapid.SliceOfN(rapid.IntRange(0, len(needs)-1), 0, 30).Draw(t, "jobs") {
			jobs.Go(func() {
				release, err := s.slots[i].Hold(context.Background(), job%3 == 0)
				if m := models[i]; err != nil || !m.isLoaded.Load() || m.bytes < needs[i].LeastBytes || m.usedBytes.Load() > totalBytes {
					t.Errorf("job %d: %v, with a share of %d and %d in use", job, err, m.bytes, m.usedBytes.Load())
				}
				release()
			})
		}
		jobs.Wait()
		if s.Close(); models[0].usedBytes.Load() != 0 {
			t.Error("a model is still loaded")
		}
	})
}
