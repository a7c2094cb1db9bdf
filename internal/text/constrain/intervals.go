package constrain

import (
	"math/big"
	"slices"

	"github.com/sluice/sluice/internal/text/constrain/regular"
)

// numberSet is numberRules in exact arithmetic.
type numberSet struct {
	interval
	isInteger bool
	divisors  []regular.Divisor
	excluded  []*big.Rat // sorted
}

func (s numberSet) has(x *big.Rat) bool {
	_, isExcluded := slices.BinarySearchFunc(s.excluded, x, (*big.Rat).Cmp)
	breaks := func(d regular.Divisor) bool { return new(big.Rat).Quo(x, d.Value).IsInt() == d.IsNegated }
	return !isExcluded && (x.IsInt() || !s.isInteger) && !slices.ContainsFunc(s.divisors, breaks) &&
		!s.from(regular.Limit{Value: x}).upTo(regular.Limit{Value: x}).isEmpty()
}

// intervals returns what lies between the excluded numbers.
func (s numberSet) intervals() (parts []interval) {
	rest := s.interval
	for _, x := range s.excluded {
		gap := regular.Limit{Value: x, IsExclusive: true}
		parts, rest = append(parts, rest.upTo(gap)), rest.from(gap)
	}
	return append(parts, rest)
}

// interval has all numbers if it is zero.
type interval struct{ low, high regular.Limit }

// from returns the part of the interval from a limit on.
func (i interval) from(l regular.Limit) interval { return interval{tighter(i.low, l, 1), i.high} }

// upTo returns the part of the interval up to a limit.
func (i interval) upTo(l regular.Limit) interval { return interval{i.low, tighter(i.high, l, -1)} }

// tighter returns the limit that lies further in the direction inward, which is 1 or -1.
func tighter(one, other regular.Limit, inward int) regular.Limit {
	if one.Value == nil {
		return other
	}
	if other.Value == nil {
		return one
	}
	if order := one.Value.Cmp(other.Value); order == inward || order == 0 && one.IsExclusive {
		return one
	}
	return other
}

func (i interval) isEmpty() bool {
	if i.low.Value == nil || i.high.Value == nil {
		return false
	}
	order := i.low.Value.Cmp(i.high.Value)
	return order > 0 || order == 0 && (i.low.IsExclusive || i.high.IsExclusive)
}

// times multiplies both limits, and leaves them in their places.
func (i interval) times(factor *big.Rat) interval {
	for _, l := range []*regular.Limit{&i.low, &i.high} {
		if l.Value != nil {
			l.Value = new(big.Rat).Mul(l.Value, factor)
		}
	}
	return i
}

func (i interval) negated() interval { return interval{i.high, i.low}.times(big.NewRat(-1, 1)) }
