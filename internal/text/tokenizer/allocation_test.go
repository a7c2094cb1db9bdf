//go:build !race

// Under the race detector a sync.Pool drops what it is given, so allocations say nothing.

package tokenizer

import (
	"errors"
	"strings"
	"testing"
)

func TestTokenizingStopsAtTheLimit(t *testing.T) {
	const limit = 2000
	for name, tok := range everyKind(t) {
		for shape, unit := range longShapes {
			if len(tok.Encode(unit+unit)) == len(tok.Encode(unit)) && name == "pieces" {
				continue // the vocabulary has no token for it
			}
			// The shorter texts pass the checks of length alone.
			for _, size := range []int{limit * tok.longest, tok.MaxBytes(limit), 4 << 20} {
				text := strings.Repeat(unit, size/len(unit))
				var err error
				bytes := allocated(func() { _, err = tok.EncodeAtMost(text, limit) })
				if bytes > 2<<20 || size > limit*tok.longest && !errors.Is(err, ErrTooLong) {
					t.Errorf("%s, %d bytes of %s: allocated %d bytes, and got %v", name, size, shape, bytes, err)
				}
			}
		}
	}
}
