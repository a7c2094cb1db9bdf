package store

import (
	"fmt"
	"os"
	"testing"

	"github.com/sluice/sluice/internal/host/memory"
)

// BenchmarkRead gives the cost of the check: a piece's first read has it, and later ones do not.
func BenchmarkRead(b *testing.B) {
	model, _, content := rawSource(b, 8192)
	addChecksums(b, model, content)
	must(b, os.WriteFile(model.Path+".pack", packOf(b, model), 0o600))
	pack, err := model.OpenPack(model.Path+".pack", "model")
	must(b, err)
	slot, err := memory.Map(model.layout.Layers[0].SlotBytes)
	must(b, err)
	defer func() { must(b, memory.Unmap(slot)) }()
	for _, source := range []*Source{model, pack} {
		readers, err := source.NewReaders(1, nil)
		must(b, err)
		for _, isDirect := range []bool{true, false} {
			for _, isFirst := range []bool{true, false} {
				b.Run(fmt.Sprintf("pack=%v/direct=%v/first=%v", source.Packed(), isDirect, isFirst), func(b *testing.B) {
					b.SetBytes(int64(len(slot)))
					for b.Loop() {
						for piece := range source.Pieces(0) {
							readers.passed[0][piece].Store(!isFirst)
							_, err := readers.All[0].Read(0, piece, slot, isDirect)
							must(b, err)
						}
					}
				})
			}
		}
		must(b, readers.Close())
	}
}
