package constrain

import (
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/text/constrain/regular"
)

// Numbers are limited in length, or a model could write digits forever.
const (
	maxDecimalLength  = 64 // without the sign
	maxMantissaLength = 24
	// The exponents of float64, but for the highest, where most numbers overflow.
	leastExponent, mostExponent = -324, 307
	// maxRuleDigits bounds the length and the exponent of a schema's number, and so the time for arithmetic on it.
	maxRuleDigits = 400
)

// numberRules all hold for one number.
type numberRules struct {
	isInteger, isFractional           bool // isFractional rules out integers
	lower, upper                      []bound
	multiples, notMultiples, excluded []json.Number
}

type bound struct {
	value       json.Number
	isExclusive bool
}

// numberSatisfies reports whether a number keeps those of the rules that can be checked.
func (b *Builder) numberSatisfies(r numberRules, number json.Number) (bool, []unenforced) {
	const stepsPerRule = 8
	b.leaves.spentSteps += stepsPerRule * (len(r.lower) + len(r.upper) + len(r.multiples) + len(r.notMultiples) + len(r.excluded))
	if b.leaves.spentSteps > maxGrammarSteps {
		return true, []unenforced{{"enum", "there are too many values to check against the other keywords"}}
	}
	all, left := r.read()
	x := exactly(number)
	if x == nil {
		return false, left // as the grammar cannot write it under any rule
	}
	return all.has(x), left
}

// numberValue matches a number. An integer is written as digits, since programs that read one refuse 1.0 and 1e3.
func (b *Builder) numberValue(r numberRules, next Node) (Node, []unenforced) {
	return b.leaf(r, func() (Node, []unenforced) {
		all, left := r.read()
		if all.low.Value == nil && all.high.Value == nil && len(all.divisors)+len(all.excluded) == 0 {
			return b.anyNumber(r.isInteger), left
		}
		body, err := b.numbers(all)
		if err != nil && len(all.excluded) > 0 {
			all.excluded, left = nil, append(left, unenforced{"not", "the excluded numbers are too many"})
			body, err = b.numbers(all)
		}
		if err != nil && len(all.divisors) > 0 {
			all.divisors, left = nil, append(left, unenforced{"multipleOf", err.Error()})
			body, err = b.numbers(all)
		}
		if err != nil {
			keyword := "maximum"
			if all.low.Value != nil {
				keyword = "minimum"
			}
			body, left = b.anyNumber(r.isInteger), append(left, unenforced{keyword, err.Error()})
		}
		return body, left
	}, next)
}

// anyNumber returns a body. Nothing bounds the number, so it may have any of JSON's forms.
func (b *Builder) anyNumber(isInteger bool) Node {
	digit := func(next Node) Node { return b.byteRange('0', '9', next) }
	next := back
	if !isInteger {
		small := b.repeat(1, 3, digit, back)
		large := b.Either(b.repeat(1, 2, digit, back), b.byteRange('0', '2', digit(digit(back))),
			b.Text("30", b.byteRange('0', '8', back)))
		exponent := b.Either(large, b.Text("+", large), b.Text("-", small))
		next = b.Either(next, b.Text("e", exponent), b.Text("E", exponent))
		next = b.Either(next, b.Text(".", b.repeat(1, maxDecimalLength, digit, next)))
	}
	unsigned := b.Either(b.Text("0", next), b.byteRange('1', '9', b.repeat(0, maxDecimalLength-1, digit, next)))
	return b.Either(unsigned, b.Text("-", unsigned))
}

// numbers returns a body for a set.
func (b *Builder) numbers(all numberSet) (Node, error) {
	w := numberWriter{Builder: b}
	body := Never
	for _, part := range all.intervals() {
		if w.tooLarge != nil {
			break
		}
		body = b.or(body, w.signed(part, false, func(magnitudes interval) Node {
			decimal := w.decimal(magnitudes, all.divisors, !all.isInteger, maxDecimalLength, back)
			if all.isInteger || len(all.divisors) > 0 {
				return decimal
			}
			return b.or(decimal, w.scientific(magnitudes))
		}))
	}
	return body, w.tooLarge
}

// numberWriter keeps the first error of the automata for one set of numbers.
type numberWriter struct {
	*Builder
	tooLarge error
}

// signed matches an interval, given how to match magnitudes. Zero has no minus, or a model that wants a negative number
// would begin one where there is none.
func (w *numberWriter) signed(i interval, mayHavePlus bool, magnitudes func(interval) Node) (here Node) {
	zero := new(big.Rat)
	if part := i.from(regular.Limit{Value: zero}); !part.isEmpty() {
		here = magnitudes(part)
		if mayHavePlus {
			here = w.Either(here, w.Text("+", here))
		}
	}
	if part := i.negated().from(regular.Limit{Value: zero, IsExclusive: true}); !part.isEmpty() {
		here = w.or(here, w.Text("-", magnitudes(part)))
	}
	return here
}

func (w *numberWriter) decimal(i interval, divisors []regular.Divisor, hasFraction bool, maxLength int, next Node) Node {
	if i.isEmpty() || w.tooLarge != nil {
		return Never
	}
	d := regular.Decimals{Low: i.low, High: i.high, Divisors: divisors, HasFraction: hasFraction, MaxLength: maxLength}
	name := fmt.Sprint("decimals ", d)
	body, ok := w.shared[name]
	if !ok {
		body, w.tooLarge = w.automatonBody(d, false)
	}
	if w.tooLarge != nil {
		return Never
	}
	w.shared[name] = body
	return w.call(body, next)
}

// scientific matches the magnitudes that have one digit from 1 to 9 before the point, and an exponent. Only at the first
// and the last exponent does an interval limit the mantissa.
func (w *numberWriter) scientific(i interval) Node {
	i = i.from(regular.Limit{Value: powerOfTen(leastExponent)}).upTo(regular.Limit{Value: powerOfTen(mostExponent + 1), IsExclusive: true})
	if i.isEmpty() {
		return Never
	}
	whole := func(n int) regular.Limit { return regular.Limit{Value: big.NewRat(int64(n), 1)} }
	mantissas := interval{whole(1), regular.Limit{Value: big.NewRat(10, 1), IsExclusive: true}}
	with := func(mantissas interval, first, last int) Node {
		exponent := w.signed(interval{whole(first), whole(last)}, true, func(magnitudes interval) Node {
			digits := w.decimal(magnitudes, nil, false, 3, back)
			return w.Either(digits, w.Text("0", digits)) // as in 1e-05
		})
		return w.decimal(mantissas, nil, true, maxMantissaLength, w.Either(w.Text("e", exponent), w.Text("E", exponent)))
	}
	at := func(exponent int) Node {
		scaled := i.times(powerOfTen(-exponent))
		return with(mantissas.from(scaled.low).upTo(scaled.high), exponent, exponent)
	}
	first, last := exponentOf(i.low.Value), exponentOf(i.high.Value)
	if first == last {
		return at(first)
	}
	return w.Either(at(first), with(mantissas, first+1, last-1), at(last))
}

func powerOfTen(exponent int) *big.Rat {
	power, _ := new(big.Rat).SetString("1e" + strconv.Itoa(exponent))
	return power
}

// exponentOf returns the greatest power of ten that does not pass a positive number.
func exponentOf(x *big.Rat) int {
	exponent := len(x.Num().String()) - len(x.Denom().String())
	if x.Cmp(powerOfTen(exponent)) < 0 {
		exponent--
	}
	return exponent
}

// exactly returns a number as it is written, not as rounded to binary, or nil if it is beyond maxRuleDigits.
func exactly(number json.Number) *big.Rat {
	digits, exponent, _ := strings.Cut(strings.ToLower(string(number)), "e")
	power, _ := strconv.Atoi(exponent) // the nearest int
	if len(digits) > maxRuleDigits || power < -maxRuleDigits || power > maxRuleDigits {
		return nil
	}
	x, _ := new(big.Rat).SetString(string(number))
	return x
}

// read returns the numbers that keep those of the rules that can be read.
func (r numberRules) read() (all numberSet, left []unenforced) {
	each := func(keyword string, use func(*big.Rat), numbers ...json.Number) {
		for _, number := range numbers {
			switch x := exactly(number); {
			case x == nil:
				left = append(left, unenforced{keyword, fmt.Sprintf("it has over %d digits", maxRuleDigits)})
			case keyword == "multipleOf" && x.Sign() <= 0:
				left = append(left, unenforced{keyword, "it must be above 0"})
			default:
				use(x)
			}
		}
	}
	all.isInteger = r.isInteger
	for _, b := range r.lower {
		each("minimum", func(x *big.Rat) { all.interval = all.from(regular.Limit{Value: x, IsExclusive: b.isExclusive}) }, b.value)
	}
	for _, b := range r.upper {
		each("maximum", func(x *big.Rat) { all.interval = all.upTo(regular.Limit{Value: x, IsExclusive: b.isExclusive}) }, b.value)
	}
	divide := func(isNegated bool) func(*big.Rat) {
		return func(x *big.Rat) {
			isSame := func(d regular.Divisor) bool { return d.IsNegated == isNegated && d.Value.Cmp(x) == 0 }
			if len(all.divisors) > regular.MaxDivisors || !slices.ContainsFunc(all.divisors, isSame) {
				all.divisors = append(all.divisors, regular.Divisor{Value: x, IsNegated: isNegated})
			}
		}
	}
	each("multipleOf", divide(false), r.multiples...)
	each("multipleOf", divide(true), r.notMultiples...)
	if r.isFractional {
		divide(true)(big.NewRat(1, 1))
	}
	each("not", func(x *big.Rat) { all.excluded = append(all.excluded, x) }, r.excluded...)
	slices.SortFunc(all.excluded, (*big.Rat).Cmp)
	return all, left
}
