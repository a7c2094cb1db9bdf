package moe

import (
	"fmt"
	"math"
)

// Speeds are the bytes of experts per second that the link copies and that the CPU computes with, while both run.
type Speeds struct{ Link, CPU float64 }

// copyShare is the share of the misses that the link copies in the time in which the CPU computes the rest.
func (s Speeds) copyShare() float64 { return s.Link / (s.Link + s.CPU) }

// Copies returns the hybrid back end's rule for how many of a layer's misses are copied: the link's share, and no
// more than most. What rounding leaves carries over to the next layer, so that single misses are copied too.
func (s Speeds) Copies(most int) func(misses int) int {
	share, carried := s.copyShare(), 0.0
	return func(misses int) int {
		due := carried + share*float64(misses)
		copies := min(max(math.Round(due), 0), float64(misses))
		carried = due - copies
		return min(int(copies), most)
	}
}

const (
	// leastShare of the misses repays the trips between the two processors.
	leastShare = 1.0 / 5
	// With less than one expert in uselessVRAMDivisor, hardly any look-up hits in VRAM.
	uselessVRAMDivisor = 20
)

// Choose returns the back end that suits the speeds and a VRAM with slots for so many of all experts, and the reason.
func (s Speeds) Choose(slots, all int) (name, reason string) {
	percent := int(math.Round(100 * s.copyShare()))
	switch {
	case slots == all:
		return Offload, "VRAM holds every expert"
	case 1-s.copyShare() < leastShare:
		return Offload, fmt.Sprintf("the CPU would take only %d%% of the misses", 100-percent)
	case s.copyShare() < leastShare && slots*uselessVRAMDivisor < all:
		return CPU, fmt.Sprintf("the link would take only %d%% of the misses, and VRAM holds only %d of %d experts",
			percent, slots, all)
	}
	return Hybrid, fmt.Sprintf("the link can take %d%% of the misses while the CPU takes the rest", percent)
}
