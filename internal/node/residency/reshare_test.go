package residency

import (
	"errors"
	"testing"
	"testing/synctest"
)

func TestSmallerSharesUnloadIdleModelsAndWaitForNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		needs := []Needs{{10, 10}, {10, 10}}
		s, models := setOf(20, needs...)
		defer s.Close()
		reshare := func(totalBytes int64) error {
			defer s.Freeze()()
			return s.Reshare(totalBytes, Divide(totalBytes, needs), func() error { return nil })
		}
		first, second := <-ask(t, s.slots[0], ""), <-ask(t, s.slots[1], "")
		if err := reshare(10); !errors.Is(err, ErrBusy) || models[0].usedBytes.Load() != 20 {
			t.Fatalf("two busy models give %v", err)
		}
		second()
		if err := reshare(10); err != nil || !models[0].isLoaded.Load() || models[1].isLoaded.Load() {
			t.Fatalf("a busy and an idle model give %v", err)
		}
		waiting := ask(t, s.slots[1], "")
		if len(waiting) > 0 {
			t.Fatal("both are loaded in the memory of one")
		}
		if err := reshare(20); err != nil {
			t.Fatal(err)
		}
		(<-waiting)()
		first()
	})
}

func TestAFrozenSetLoadsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, models := setOf(10, Needs{10, 10})
		defer s.Close()
		thaw := s.Freeze()
		waiting := ask(t, s.slots[0], "")
		if models[0].loads.Load() > 0 {
			t.Error("it was loaded")
		}
		thaw()
		(<-waiting)()
	})
}
