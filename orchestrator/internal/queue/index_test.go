package queue

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire"
)

// Whichever echoes are lost, and whenever the gaps are read, the index ends up with the stream's jobs.
func TestTheIndexFindsWhatTheStreamHolds(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		var x index
		stream := map[uint64]wire.Key{}
		var last uint64
		demandFor := func(key wire.Key) demand { return demand{Model: hashOfName(string(key)), Ability: 1} }
		readGap := func() {
			first, through := x.position+1, min(last, x.position+3)
			var jobs []entry
			for sequence := first; sequence <= through; sequence++ {
				if key, found := stream[sequence]; found {
					jobs = append(jobs, entry{sequence: sequence, key: key, demand: demandFor(key)})
				}
			}
			x.fill(first, max(through, x.position), jobs)
		}
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				last++
				stream[last] = wire.Key(fmt.Sprint(rapid.IntRange(0, 3).Draw(t, "id")))
				if rapid.Bool().Draw(t, "echo") {
					x.add(entry{sequence: last, key: stream[last], demand: demandFor(stream[last])})
				}
			},
			"finish": func(t *rapid.T) {
				sequence := rapid.Uint64Range(0, last).Draw(t, "sequence")
				if id, found := stream[sequence]; found {
					delete(stream, sequence)
					x.end(sequence, id)
				}
			},
			"read":   func(*rapid.T) { readGap() },
			"sweep":  func(*rapid.T) { x.sweep() },
			"outage": func(*rapid.T) { x.reset() },
		})
		for x.position < last {
			readGap()
		}
		demands := map[demand]int{}
		for _, key := range stream {
			demands[demandFor(key)]++
		}
		if !maps.Equal(x.demands, demands) {
			t.Fatalf("the index counts %v, and the stream has %v", x.demands, demands)
		}
		for _, id := range []wire.Key{"0", "1", "2", "3"} {
			var got, want []uint64
			for _, e := range x.of(id, math.MaxUint64) {
				if e.seen {
					got = append(got, e.sequence)
				}
			}
			for sequence := range last + 1 {
				if stream[sequence] == id {
					want = append(want, sequence)
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("id %s: got %v, want %v", id, got, want)
			}
		}
	})
}
