package intake

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/property"
)

func logprobs(depth int) *rapid.Generator[[]client.Logprob] {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) client.Logprob {
		logprob := client.Logprob{
			Token: rapid.Int32().Draw(t, "token"), Logprob: rapid.Float32().Draw(t, "logprob"),
			Bytes: rapid.SliceOfN(rapid.Byte(), 0, 200).Draw(t, "bytes"),
		}
		if depth > 0 {
			logprob.Top = logprobs(depth-1).Draw(t, "top")
		}
		return logprob
	}), 0, 5)
}

func TestPackedLogprobsActLikeASlice(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		var packed Logprobs
		var want []client.Logprob
		for range 4 {
			more, keep := logprobs(1).Draw(t, "more"), rapid.IntRange(0, 12).Draw(t, "keep")
			packed.Append(more)
			packed.Truncate(keep)
			want = append(want, more...)
			want = want[:min(keep, len(want))]
			if got := slices.Collect(packed.All()); fmt.Sprint(got) != fmt.Sprint(want) || packed.Len() != len(want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}
