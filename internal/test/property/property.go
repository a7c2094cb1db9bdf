// Package property runs property tests from a fixed seed, so that a commit passes or fails by itself and never by luck.
//
// To try other cases: RAPID_SEED=$RANDOM RAPID_CHECKS=10000 go test ./...
package property

import (
	"flag"
	"sync"

	"pgregory.net/rapid"
)

// rapid takes its seed only from this flag, where 0 asks for a random one.
var fixSeed = sync.OnceValue(func() error {
	seed := flag.Lookup("rapid.seed").Value
	if seed.String() != "0" {
		return nil
	}
	return seed.Set("1")
})

// Check fails t if rapid finds a case for which holds fails.
func Check(t rapid.TB, holds func(*rapid.T)) {
	t.Helper()
	if err := fixSeed(); err != nil {
		t.Fatalf("fixing the seed: %v", err)
	}
	rapid.Check(t, holds) //nolint:forbidigo // the one call
}
