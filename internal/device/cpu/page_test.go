package cpu

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/kernels"
)

func TestANarrowPageReadsLikeAWholeOneWithItsLaterPositionsCleared(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		tiles := func(name string, least, most int) int {
			return kernels.TileRows * rapid.IntRange(least, most).Draw(t, name)
		}
		dims, heads := kernels.HeadDims{Key: tiles("key", 1, 3), Value: tiles("value", 1, 3)}, rapid.IntRange(1, 3).Draw(t, "heads")
		dims.Type = rapid.SampledFrom([]kernels.KVType{kernels.KVF16, kernels.KVQ8}).Draw(t, "type")
		dims.IsLatent = rapid.Bool().Draw(t, "latent")
		bounds := []int{0}
		for _, run := range slices.Repeat(dims.Runs(), heads) {
			bounds = append(bounds, bounds[len(bounds)-1]+run)
		}
		want := make([]byte, heads*dims.Bytes())
		_, _ = rand.NewChaCha8([32]byte{}).Read(want)
		width := tiles("width", 1, 3)
		narrow, err := new(Device).NewNarrowPage(bounds, width)
		if err != nil {
			t.Fatal(err)
		}
		defer narrow.Free()
		cut := rapid.IntRange(0, len(want)).Draw(t, "cut")
		narrow.Write(0, want[:cut])
		narrow.Write(cut, want[cut:])
		for head := range slices.Chunk(want, dims.Bytes()) {
			kernels.ClearKV(head, width, dims)
		}
		for ; ; narrow.Widen(width) {
			got, cut := bytes.Repeat([]byte{1}, len(want)), rapid.IntRange(0, len(want)).Draw(t, "cut")
			narrow.Read(got[:cut], 0)
			narrow.Read(got[cut:], cut)
			if !bytes.Equal(got, want) {
				t.Fatalf("with room for %d positions, it reads other bytes", width)
			}
			if rest := narrow.(*page).data[len(want)/kernels.PagePositions*width:]; bytes.Count(rest, []byte{0}) != len(rest) {
				t.Fatalf("with room for %d positions, it has touched more than their share", width)
			}
			if width == kernels.PagePositions {
				return
			}
			width = tiles("width", width/kernels.TileRows+1, kernels.PagePositions/kernels.TileRows)
		}
	})
}
