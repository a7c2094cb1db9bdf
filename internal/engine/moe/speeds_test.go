package moe

import (
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

func TestCopiesKeepTheLinksShare(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		s := Speeds{Link: rapid.Float64Range(1e6, 1e11).Draw(t, "link"), CPU: rapid.Float64Range(1e6, 1e11).Draw(t, "cpu")}
		most := rapid.IntRange(0, 4).Draw(t, "most")
		free, capped := s.Copies(math.MaxInt), s.Copies(most)
		missed, copied := 0, 0
		for _, misses := range rapid.SliceOf(rapid.IntRange(0, 12)).Draw(t, "misses") {
			copies := free(misses)
			missed, copied = missed+misses, copied+copies
			due := float64(missed) * s.Link / (s.Link + s.CPU)
			if copies < 0 || copies > misses || math.Abs(float64(copied)-due) > 0.501 {
				t.Fatalf("copies %d of %d, and in all %d where %.2f are due", copies, misses, copied, due)
			}
			if got := capped(misses); got != min(copies, most) {
				t.Fatalf("with a cap of %d it copies %d, and without %d", most, got, copies)
			}
		}
	})
}

func TestChoose(t *testing.T) {
	for _, c := range []struct {
		speeds       Speeds
		slots        int
		want, reason string
	}{
		{Speeds{Link: 10, CPU: 30}, 1000, Offload, "VRAM holds every expert"},
		{Speeds{Link: 45, CPU: 5}, 300, Offload, "the CPU would take only 10% of the misses"},
		{Speeds{Link: 10, CPU: 30}, 300, Hybrid, "the link can take 25% of the misses while the CPU takes the rest"},
		{Speeds{Link: 3, CPU: 57}, 300, Hybrid, "the link can take 5% of the misses while the CPU takes the rest"},
		{Speeds{Link: 3, CPU: 57}, 20, CPU, "the link would take only 5% of the misses, and VRAM holds only 20 of 1000 experts"},
	} {
		if got, reason := c.speeds.Choose(c.slots, 1000); got != c.want || reason != c.reason {
			t.Errorf("%+v with %d slots gives %s, because %s", c.speeds, c.slots, got, reason)
		}
	}
}
