package model

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

func TestParseSelection(t *testing.T) {
	for text, want := range map[string]Selection{
		"0-11": {exact: Range{0, 12}}, "7": {exact: Range{7, 8}}, " 12 - 23 ": {exact: Range{12, 24}}, "2/3": {part: 2, parts: 3},
		"": {}, "0/2": {}, "3/2": {}, "5-4": {}, "-1": {}, "1-": {}, "0-11,12-23": {}, "0-99999": {},
	} {
		if got, err := ParseSelection(text); got != want || (err != nil) != (want == Selection{}) {
			t.Errorf("%q gives %+v and %v, want %+v", text, got, err, want)
		}
	}
}

func TestEvenPartsCoverAllLayersAndMissTheirShareByAtMostOne(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.Int64Range(90, 110), 1, 60).Draw(t, "sizes")
		parts := rapid.IntRange(1, len(sizes)).Draw(t, "parts")
		sum := func(sizes []int64) (total int64) {
			for _, size := range sizes {
				total += size
			}
			return total
		}
		ends := evenEnds(sizes, parts)
		if len(ends) != parts+1 || ends[0] != 0 || ends[parts] != len(sizes) {
			t.Fatalf("the ends are %v", ends)
		}
		for i := range parts {
			miss := sum(sizes[ends[i]:ends[i+1]]) - sum(sizes)/int64(parts)
			if ends[i] == ends[i+1] || max(miss, -miss) > slices.Max(sizes)+1 {
				t.Fatalf("with the ends %v, part %d is off by %d", ends, i, miss)
			}
		}
	})
}
