package regular

import (
	"cmp"
	"math"
	"math/big"
	"strings"
)

// Limit is one end of a range of numbers.
type Limit struct {
	Value       *big.Rat // nil if there is none; it has an end as a decimal
	IsExclusive bool
}

// Divisor is a positive number that a decimal must, or must not, be a multiple of.
type Divisor struct {
	Value     *big.Rat
	IsNegated bool
}

// MaxDivisors bounds Decimals.Divisors.
const MaxDivisors = 4

// Decimals are numbers as JSON writes them, without a sign or an exponent.
type Decimals struct {
	Low, High   Limit // not below zero
	Divisors    []Divisor
	HasFraction bool // one may follow the whole part
	MaxLength   int
}

// decimalState is how far a number has come.
type decimalState struct {
	syntax
	low, high  comparison
	remainders [MaxDivisors]remainder
}

type syntax uint8

const (
	beforeWhole syntax = iota
	afterZero
	inWhole
	afterPoint
	inFraction
)

// after reports whether the character may come next.
func (s syntax) after(c byte) (syntax, bool) {
	switch {
	case c == '.':
		return afterPoint, s == afterZero || s == inWhole
	case s >= afterPoint:
		return inFraction, true
	case s == beforeWhole && c == '0':
		return afterZero, true
	}
	return inWhole, s != afterZero
}

// Automaton returns an automaton for exactly these numbers.
func (d Decimals) Automaton(budget *Budget) (*Automaton, error) {
	low, high := newBound(d.Low, -1), newBound(d.High, 1)
	var start decimalState
	var moduli []modulus
	for i, divisor := range d.Divisors {
		m, ok := newModulus(divisor)
		if !ok || i == MaxDivisors {
			return nil, ErrTooLarge
		}
		moduli, start.remainders[i].zeros = append(moduli, m), m.zeros
	}
	characters := "0123456789"
	if d.HasFraction {
		characters += "."
	}
	a, err := explore(budget, start, d.MaxLength, func(s decimalState, edge func(Set, decimalState)) bool {
		budget.spend(0, 2*entryBytes) // for the size of a decimalState
		hasPoint := s.syntax >= afterPoint
		for _, c := range []byte(characters) {
			next, ok := s, false
			next.syntax, ok = s.after(c)
			next.low, next.high = low.after(s.low, c, hasPoint), high.after(s.high, c, hasPoint)
			for i, m := range moduli {
				next.remainders[i] = m.after(s.remainders[i], c, hasPoint)
			}
			if ok && !low.isLost(next.low, next.syntax) && !high.isLost(next.high, next.syntax) {
				edge(Range(rune(c), rune(c)), next)
			}
		}
		isFinal := s.syntax != beforeWhole && s.syntax != afterPoint && low.holds(s.low, hasPoint) && high.holds(s.high, hasPoint)
		for i, m := range moduli {
			isFinal = isFinal && m.holds(s.remainders[i])
		}
		return isFinal
	})
	if err == nil {
		a.limit(0, d.MaxLength)
	}
	return a, err
}

// bound is a Limit as digits.
type bound struct {
	whole, fraction string // whole is empty if any number will do
	isExclusive     bool
	beyond          int8 // the order of the numbers that it rules out
}

// comparison is how a number compares with a bound so far.
type comparison struct {
	digits int16 // of the whole part, and later of the fraction, as long as that matters
	order  int8  // at the first digit that differed
}

func newBound(l Limit, beyond int8) bound {
	if l.Value == nil || beyond < 0 && l.Value.Sign() == 0 && !l.IsExclusive {
		return bound{}
	}
	whole, fraction := digitsOf(l.Value)
	return bound{whole, fraction, l.IsExclusive, beyond}
}

func digitsOf(x *big.Rat) (whole, fraction string) {
	decimals, _ := x.FloatPrec()
	whole, fraction, _ = strings.Cut(x.FloatString(decimals), ".")
	return whole, fraction
}

func (b bound) after(c comparison, character byte, hasPoint bool) comparison {
	at := int(c.digits)
	switch {
	case b.whole == "":
		return c
	case character == '.':
		return comparison{order: cmp.Or(int8(cmp.Compare(at, len(b.whole))), c.order)}
	case !hasPoint && at >= len(b.whole):
		return comparison{int16(len(b.whole) + 1), 1}
	case !hasPoint:
		return comparison{c.digits + 1, cmp.Or(c.order, int8(cmp.Compare(character, b.whole[at])))}
	case c.order != 0, at == len(b.fraction) && character == '0':
		return c
	case at == len(b.fraction):
		return comparison{order: 1}
	case character == b.fraction[at]:
		return comparison{digits: c.digits + 1}
	}
	return comparison{order: int8(cmp.Compare(character, b.fraction[at]))}
}

// isLost reports whether no further digits can bring a number within the bound.
func (b bound) isLost(c comparison, s syntax) bool {
	return b.whole != "" && c.order == b.beyond && (s >= afterPoint || int(c.digits) > len(b.whole))
}

func (b bound) holds(c comparison, hasPoint bool) bool {
	if b.whole == "" {
		return true
	}
	if !hasPoint {
		c = b.after(c, '.', false)
	}
	if c.order == 0 && int(c.digits) < len(b.fraction) {
		c.order = -1
	}
	return c.order == -b.beyond || c.order == 0 && !b.isExclusive
}

// modulus is a Divisor as a whole number that is no multiple of ten, and a power of ten.
type modulus struct {
	zeros int16 // after that number
	// byPlace has what a remainder is taken by, in the whole part and after each decimal of the divisor. The zeros that a
	// number may leave out supply factors of two and five, so a multiple of 0.25 needs no remainder before its point.
	byPlace   []int64
	isNegated bool
}

// remainder is that of the digits so far, without the zeros at their end that the divisor also has.
type remainder struct {
	value        int32 // -1 after a decimal that no multiple has
	zeros, place int16
}

func newModulus(d Divisor) (m modulus, ok bool) {
	whole, fraction := digitsOf(d.Value)
	significant := strings.TrimRight(whole+fraction, "0")
	n, _ := new(big.Int).SetString(significant, 10)
	if n.Cmp(big.NewInt(math.MaxInt32)) > 0 {
		return m, false
	}
	m = modulus{int16(len(whole+fraction) - len(significant)), make([]int64, len(fraction)+1), d.IsNegated}
	for place, by := len(fraction), n.Int64(); place >= 0; place-- {
		m.byPlace[place] = by
		for _, factor := range []int64{2, 5} {
			if by%factor == 0 {
				by /= factor
			}
		}
	}
	return m, true
}

func (m modulus) after(r remainder, character byte, hasPoint bool) remainder {
	isPastDivisor := hasPoint && int(r.place) == len(m.byPlace)-1
	switch {
	case r.value < 0, character == '.', isPastDivisor && character == '0':
		return r
	case isPastDivisor:
		return remainder{value: -1}
	case hasPoint:
		r.place++
	case character == '0' && r.zeros < m.zeros:
		r.zeros++
		return r
	}
	value, by := int64(r.value), m.byPlace[r.place]
	for ; character != '0' && r.zeros > 0; r.zeros-- {
		value = value * 10 % by
	}
	r.value = int32((value*10 + int64(character-'0')) % by)
	return r
}

func (m modulus) holds(r remainder) bool { return (r.value == 0 && r.zeros == m.zeros) != m.isNegated }
