package jobsfile

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/client"
)

// The queue stores results under these ids, so they must stay what the first release gave.
func TestJobsWithoutIDsAreNamedByTheirFilledContent(t *testing.T) {
	fill := func(job client.Job) client.Job {
		job.MaxTokens = new(4)
		return job
	}
	const (
		a = "j-c2e9788b5e23aaba2381936c" // the SHA-256 of {"prompt":"a","max_tokens":4}
		b = "j-4d8db56dd98a601d0b997559"
	)
	const text = "a\nb\n{\"prompt\":\"a\",\"max_tokens\":4}\n{\"id\":\"x\",\"prompt\":\"a\"}\n{\"promt\":\"a\"}\na\n"
	_, entries := read(t, "jobs", text, Options{Fill: fill, AssignIDs: true})
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Job.ID)
	}
	if want := []string{a + "-1", b + "-1", a + "-2", "x", "", a + "-3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSorterMergesItsRuns(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var s sorter
	defer s.Close()
	want := make([]tuple, 2*runTuples+7)
	for i := range want {
		want[i] = tuple{random.Uint64N(100), random.Uint64(), uint64(i)}
		check(t, s.add(want[i]))
	}
	check(t, s.finish())
	slices.SortFunc(want, func(a, b tuple) int { return slices.Compare(a[:], b[:]) })
	var got []tuple
	sorted := s.sorted()
	for sorted.more() {
		got = append(got, sorted.next())
	}
	if sorted.err != nil || !slices.Equal(got, want) {
		t.Errorf("got %d of %d tuples, or another order: %v", len(got), len(want), sorted.err)
	}
}
