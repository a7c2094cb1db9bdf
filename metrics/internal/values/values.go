// Package values checks and converts the numbers and layer ranges that workers report.
package values

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// Max bounds a reported figure, which keeps sums finite, as JSON needs.
const Max = 1e15

// Measured turns what cannot be a count or a duration into zero. Stages are
// other people's code, and one NaN would spoil a total for good.
func Measured[T int | int64 | float64](v T) T {
	if v > 0 && float64(v) <= Max {
		return v
	}
	return 0
}

// OrZero is for sums, to which a figure that was not measured adds nothing.
func OrZero(v *float64) float64 {
	if v == nil {
		return 0
	}
	return *v
}

// PerSecond is a rate, or zero for a time below the clock's resolution.
func PerSecond(amount, ms float64) float64 {
	if ms < 1e-6 {
		return 0
	}
	return amount / ms * 1000
}

// LargestFirst orders the names by their amounts, and equal ones by name.
func LargestFirst[T cmp.Ordered](amounts map[string]T) []string {
	return slices.SortedFunc(maps.Keys(amounts), func(a, b string) int {
		return cmp.Or(cmp.Compare(amounts[b], amounts[a]), cmp.Compare(a, b))
	})
}

// Layers is a range of a model's layers that includes both its ends.
type Layers struct{ First, Last int }

// ParseLayers reads a range such as 12-23.
func ParseLayers(text string) (l Layers, ok bool) {
	_, err := fmt.Sscanf(text, "%4d-%4d", &l.First, &l.Last)
	return l, err == nil && 0 <= l.First && l.First <= l.Last && l.String() == text
}

func (l Layers) String() string { return fmt.Sprintf("%d-%d", l.First, l.Last) }

// Count is the number of layers in the range.
func (l Layers) Count() int { return l.Last - l.First + 1 }

// CompareLayers orders ranges by number, and puts the empty text first.
func CompareLayers(a, b string) int {
	x, _ := ParseLayers(a)
	y, _ := ParseLayers(b)
	return cmp.Or(x.First-y.First, x.Last-y.Last, cmp.Compare(a, b))
}
