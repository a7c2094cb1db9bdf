package model

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/test/testmodel"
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

func TestALoopStaysInOnePartAndCountsForEachVisit(t *testing.T) {
	path, _, _ := testmodel.Family(t, "inkling2_loop")
	_, whole := describe(t, path)
	loop := Range{whole.Loop.First, whole.Loop.End}
	for parts := 2; parts < len(whole.cuts()); parts++ {
		for part := 1; part <= parts; part++ {
			_, m := describe(t, path)
			check(m.Select(Selection{part: part, parts: parts}))
			if m.holds(loop.First) != m.holds(loop.End-1) {
				t.Errorf("part %d/%d has layers %s, and the loop is %s", part, parts, m.Range, loop)
			}
		}
	}
	err := whole.Select(Selection{exact: Range{0, loop.End - 1}})
	if want := fmt.Sprintf("layers %s of inkling2_loop must be in one part", loop); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
	looped, visits := whole.layerBytes(), int64(whole.Loop.Visits)
	whole.Loop.Visits = 1
	if once := whole.layerBytes(); looped[loop.End-1] != visits*once[loop.End-1] {
		t.Errorf("the layers count as %v, and with one visit as %v", looped, once)
	}
}
