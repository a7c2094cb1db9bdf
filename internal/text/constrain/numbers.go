package constrain

import (
	"encoding/json"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// Numbers are bounded in length, or a model could write digits forever.
const (
	maxWholeDigits = 18
	// boundedDecimals is how many decimals a number with a minimum or a maximum may have.
	boundedDecimals = 9
)

// numberRules all hold for one number.
type numberRules struct {
	isInteger, isFractional bool // isFractional rules out integers
	lower, upper            []bound
	multiples, excluded     []json.Number
}

type bound struct {
	value       json.Number
	isExclusive bool
}

// numberSatisfies reports whether a number keeps those of the rules that can be checked.
func (b *Builder) numberSatisfies(r numberRules, number json.Number) (bool, []unenforced) {
	x, _ := number.Float64()
	ok := !(r.isInteger && x != math.Trunc(x))
	for i, limit := range slices.Concat(r.lower, r.upper) {
		y, _ := limit.value.Float64()
		ok = ok && (x == y && !limit.isExclusive || x != y && x > y == (i < len(r.lower)))
	}
	return ok, nil
}

// numberValue matches a number.
func (b *Builder) numberValue(r numberRules, next Node) (Node, []unenforced) {
	var left []unenforced
	if len(r.multiples)+len(r.excluded) > 0 || r.isFractional {
		left = append(left, unenforced{"multipleOf", "it is not supported"})
	}
	return b.numberWithin(r, next), left
}

func (s *Builder) numberWithin(r numberRules, next Node) Node {
	decimals, whole := boundedDecimals, r.isInteger
	if whole {
		decimals = 0
	}
	// The bounds count in units of the last decimal.
	high := new(big.Int).Sub(power(maxWholeDigits+decimals), big.NewInt(1))
	low := new(big.Int).Neg(high)
	for i, one := range slices.Concat(r.lower, r.upper) {
		value, _ := one.value.Float64()
		if i >= len(r.lower) {
			if limit := unitsBelow(value, decimals, one.isExclusive); limit.Cmp(high) < 0 {
				high = limit
			}
		} else if limit := unitsBelow(-value, decimals, one.isExclusive); limit.Neg(limit).Cmp(low) > 0 {
			low = limit
		}
	}
	if len(r.lower)+len(r.upper) == 0 {
		return s.share("number "+strconv.FormatBool(whole), func(next Node) Node { return s.anyNumber(whole, next) }, next)
	}
	negative := s.magnitude(atLeast(new(big.Int).Neg(high), 1), new(big.Int).Neg(low), decimals, next)
	return s.Either(s.Text("-", negative), s.magnitude(atLeast(low, 0), high, decimals, next))
}

func (b *Builder) anyNumber(whole bool, next Node) Node {
	digit := func(next Node) Node { return b.byteRange('0', '9', next) }
	if !whole {
		exponent := b.repeat(1, 2, digit, next)
		exponent = b.Either(exponent, b.Text("-", exponent), b.Text("+", exponent))
		next = b.Either(next, b.Text("e", exponent), b.Text("E", exponent))
		next = b.Either(next, b.Text(".", b.repeat(1, 17, digit, next)))
	}
	unsigned := b.Either(b.Text("0", next), b.byteRange('1', '9', b.repeat(0, maxWholeDigits-1, digit, next)))
	return b.Either(unsigned, b.Text("-", unsigned))
}

func power(exponent int) *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(exponent)), nil)
}

func atLeast(n *big.Int, least int64) *big.Int {
	if n.Cmp(big.NewInt(least)) < 0 {
		return big.NewInt(least)
	}
	return n
}

// unitsBelow returns the most units that do not pass bound, or if it is exclusive do not reach it.
func unitsBelow(bound float64, decimals int, exclusive bool) *big.Int {
	exact, _ := new(big.Rat).SetString(strconv.FormatFloat(bound, 'e', -1, 64)) // as written, not as rounded to binary
	exact.Mul(exact, new(big.Rat).SetInt(power(decimals)))
	units := new(big.Int).Div(exact.Num(), exact.Denom())
	if exclusive && exact.IsInt() {
		units.Sub(units, big.NewInt(1))
	}
	return units
}

// magnitude matches the unsigned numbers from low to high units.
func (b *Builder) magnitude(low, high *big.Int, decimals int, next Node) Node {
	if low.Cmp(high) > 0 {
		return Never
	}
	pad := func(n *big.Int) string {
		return strings.Repeat("0", max(0, decimals+1-len(n.String()))) + n.String()
	}
	from, to := pad(low), pad(high)
	r := digitRange{Builder: b, decimals: decimals, next: next, known: map[[2]string]Node{}}
	var choices []Node
	for ; len(from) < len(to); from = "1" + strings.Repeat("0", len(from)) {
		choices = append(choices, r.between(from, strings.Repeat("9", len(from))))
	}
	return b.Either(append(choices, r.between(from, to))...)
}

type digitRange struct {
	*Builder
	decimals int
	next     Node
	known    map[[2]string]Node
}

// between matches the digits from low to high, which are equally long. Zeros at the end of the decimals may be left out.
func (r digitRange) between(low, high string) Node {
	if low == "" {
		return r.next
	}
	if known, ok := r.known[[2]string{low, high}]; ok {
		return known
	}
	zeros, nines := strings.Repeat("0", len(low)-1), strings.Repeat("9", len(low)-1)
	var here Node
	if first, last := low[0], high[0]; first == last {
		here = r.byteRange(first, first, r.between(low[1:], high[1:]))
	} else {
		here = r.Either(r.byteRange(first, first, r.between(low[1:], nines)), r.byteRange(last, last, r.between(zeros, high[1:])))
		if first+1 < last {
			r.addChoice(here, r.byteRange(first+1, last-1, r.between(zeros, nines)))
		}
	}
	if len(low) == r.decimals {
		here = r.Text(".", here)
	}
	if len(low) <= r.decimals && low == "0"+zeros {
		here = r.Either(here, r.next)
	}
	r.known[[2]string{low, high}] = here
	return here
}
