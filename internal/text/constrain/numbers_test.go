package constrain

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

func rational(number json.Number) *big.Rat {
	x, _ := new(big.Rat).SetString(string(number))
	return x
}

// keeps is the meaning of the rules, with none of the code under test.
func keeps(r numberRules, number json.Number) bool {
	x := rational(number)
	isBeyond := func(side int) func(bound) bool {
		return func(b bound) bool {
			order := x.Cmp(rational(b.value))
			return order == side || order == 0 && b.isExclusive
		}
	}
	divides := func(divisor json.Number) bool { return new(big.Rat).Quo(x, rational(divisor)).IsInt() }
	return !(r.isInteger && !x.IsInt() || r.isFractional && x.IsInt() ||
		slices.ContainsFunc(r.lower, isBeyond(-1)) || slices.ContainsFunc(r.upper, isBeyond(1)) ||
		slices.ContainsFunc(r.multiples, func(d json.Number) bool { return !divides(d) }) || slices.ContainsFunc(r.notMultiples, divides) ||
		slices.ContainsFunc(r.excluded, func(other json.Number) bool { return x.Cmp(rational(other)) == 0 }))
}

func TestNumbersAreExactlyThoseThatKeepTheRules(t *testing.T) {
	vocabulary := testVocabulary()
	numbers := rapid.Map(rapid.StringMatching(`0|-?([1-9][015]{0,2}(\.[0259]{1,3})?|0\.0?[125])`), func(s string) json.Number { return json.Number(s) })
	bounds := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) bound {
		return bound{numbers.Draw(t, "value"), rapid.Bool().Draw(t, "exclusive")}
	}), 0, 2)
	divisors := rapid.SliceOfN(rapid.SampledFrom([]json.Number{"1", "3", "10", "50", "2e2", "0.5", "0.25", "0.01", "1.5", "0.12"}), 0, 1)
	property.Check(t, func(t *rapid.T) {
		r := numberRules{isInteger: rapid.Bool().Draw(t, "integer"), lower: bounds.Draw(t, "lower"), upper: bounds.Draw(t, "upper")}
		r.excluded = rapid.SliceOfN(numbers, 0, 2).Draw(t, "excluded")
		isDivided := rapid.Bool().Draw(t, "divided")
		if isDivided {
			r.multiples, r.notMultiples = divisors.Draw(t, "multiples"), divisors.Draw(t, "not multiples")
			r.isFractional = rapid.IntRange(0, 4).Draw(t, "fractional") == 4
		}
		b := NewBuilder(5 << 16)
		start, left := b.numberValue(r, End)
		if left != nil {
			t.Fatal(left)
		}
		grammar, _ := b.Grammar(start)
		samples := append(rapid.SliceOfN(numbers, 20, 20).Draw(t, "samples"), r.excluded...)
		for _, limit := range slices.Concat(r.lower, r.upper) {
			samples = append(samples, limit.value)
		}
		for _, number := range samples {
			want := keeps(r, number)
			if got, _ := b.numberSatisfies(r, number); got != want {
				t.Fatalf("%s satisfies the rules: %v", number, got)
			}
			spellings := []string{string(number)}
			if x, _ := number.Float64(); !r.isInteger && !isDivided && x != 0 {
				spellings = append(spellings, fmt.Sprintf("%e", x), fmt.Sprintf("%.9f", x), strings.Replace(fmt.Sprintf("%E", x), "E+0", "E", 1))
			}
			for _, text := range spellings {
				if got := grammar != nil && matches(grammar, vocabulary, text); got != (want && (!r.isInteger || !strings.Contains(text, "."))) {
					t.Fatalf("%s matches: %v", text, got)
				}
			}
		}
		for seed := uint64(0); grammar != nil && seed < 5; seed++ {
			text, _, err := wander(NewMatcher(grammar, vocabulary), rand.New(rand.NewPCG(seed, 0)))
			if err != nil || !json.Valid([]byte(text)) || !keeps(r, json.Number(text)) {
				t.Fatalf("got %s: %v", text, err)
			}
		}
	})
}

func TestNumbersAtTheLimitsOfTheirTypes(t *testing.T) {
	within := func(low, high json.Number) numberRules {
		return numberRules{lower: []bound{{value: low}}, upper: []bound{{value: high}}}
	}
	for _, c := range []struct {
		numberRules
		valid, invalid string
	}{
		{numberRules{}, "-0 0.5e-300 12E+308 18446744073709551615 0.1234567890123456789012", "01 1. +1 1e309"},
		{numberRules{isInteger: true}, "-9223372036854775808", "1.0 1e3"},
		{within("0", "1"), "1e-5 2.5e-07 1.0 0.30000000000000004 1e0 5e-324", "-0 1e1 1.0000000000000000001 1.1e0"},
		{within("-9223372036854775808", "9223372036854775807"), "9223372036854775807 9.2e18", "9223372036854775808 9.3e18"},
		{within("1e-20", "1.7976931348623157e308"), "1e307 0.00000000000000000001", "0 9e-21 2e308"},
		{numberRules{multiples: []json.Number{"86400"}}, "0 -172800 86400.0", "864 8640 86400.5"},
	} {
		b := NewBuilder(5 << 16)
		start, left := b.numberValue(c.numberRules, End)
		grammar, err := b.Grammar(start)
		if err != nil || left != nil {
			t.Fatal(c, err, left)
		}
		for i, list := range []string{c.valid, c.invalid} {
			for text := range strings.FieldsSeq(list) {
				if matches(grammar, testVocabulary(), text) != (i == 0) {
					t.Errorf("%+v: %s matches: %v", c.numberRules, text, i != 0)
				}
			}
		}
	}
}

func TestCheckingManyNumbersAgainstManyRulesIsBounded(t *testing.T) {
	b, r := NewBuilder(testNodes), numberRules{excluded: slices.Repeat([]json.Number{"1"}, 20_000)}
	if ok, left := b.numberSatisfies(r, "1"); ok || left != nil {
		t.Errorf("got %v and %v", ok, left)
	}
	b.leaves.spentSteps = maxGrammarSteps - len(r.excluded)
	if _, left := b.numberSatisfies(r, "1"); len(left) != 1 {
		t.Errorf("got %v", left)
	}
}

func TestTheRestOfANumbersRulesHoldIfOneCannot(t *testing.T) {
	b := NewBuilder(testNodes)
	start, left := b.numberValue(numberRules{
		lower: []bound{{value: "5"}}, upper: []bound{{value: "1e999999999"}}, multiples: []json.Number{"0.123456789"},
	}, End)
	grammar, err := b.Grammar(start)
	if err != nil || len(left) != 2 || left[0].keyword != "maximum" || left[1].keyword != "multipleOf" ||
		!matches(grammar, testVocabulary(), "5") || matches(grammar, testVocabulary(), "4") {
		t.Errorf("got %v and %v", left, err)
	}
}
