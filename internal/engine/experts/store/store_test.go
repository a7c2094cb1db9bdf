package store

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/kernels"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rawSource is a file of two experts with one matrix of Q8_0 each. The matrix
// starts inside a block, and the file ends inside one.
func rawSource(t testing.TB, rows int) (*Source, Matrix, []byte) {
	format, _ := kernels.FormatOf(uint32(gguf.Q8_0))
	m := Matrix{Offset: 96, Bytes: rows * gguf.Q8_0.RowBytes(1024), Format: format, Rows: rows, Cols: 1024}
	content, path := make([]byte, 96+2*m.Bytes), filepath.Join(t.TempDir(), "model")
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	must(t, os.WriteFile(path, content, 0o600))
	version, err := os.Stat(path)
	must(t, err)
	return &Source{Path: path, layout: NewLayout(2, [][]Matrix{{m}}), shards: []gguf.Shard{{Path: path, Info: version}}},
		m, content
}

func packOf(t testing.TB, s *Source) []byte {
	var pack bytes.Buffer
	must(t, s.WritePack(context.Background(), &pack, "model", [][][]int{{{1}, {0}}}, func(int64) {}))
	return pack.Bytes()
}

func TestLargeExpertArrivesInPieces(t *testing.T) {
	model, m, content := rawSource(t, 2005) // not whole tiles
	want := make([]byte, m.Format.PackedBytes(m.Rows, m.Cols))
	m.Format.Pack(want, content[len(content)-m.Bytes:], m.Rows, m.Cols)
	must(t, os.WriteFile(model.Path+".pack", packOf(t, model), 0o600))
	pack, err := model.OpenPack(model.Path+".pack", "model")
	must(t, err)
	for _, source := range []*Source{model, pack} {
		for _, mode := range []string{"buffered", "direct", "no direct reads"} {
			readers, err := source.NewReaders(2, nil)
			must(t, err)
			reader := readers.All[1]
			if mode == "no direct reads" && reader.Direct() {
				reader.files[0].direct.Close()
				reader.files[0].direct = nil
			}
			slot, err := memory.Map(source.layout.Layers[0].SlotBytes)
			must(t, err)
			for piece := range source.Pieces(0) {
				_, err := reader.Read(1, piece, slot, mode != "buffered")
				must(t, err)
			}
			if source.Pieces(0) < 2 || !bytes.Equal(slot[:len(want)], want) {
				t.Errorf("%s, %s: %d pieces gave the wrong bytes", source.Path, mode, source.Pieces(0))
			}
			must(t, memory.Unmap(slot))
			must(t, readers.Close())
		}
	}
}

func FuzzManifest(f *testing.F) {
	source, _, _ := rawSource(f, 1)
	pack := packOf(f, source)
	pack = pack[:len(pack)/blockBytes*blockBytes] // without the checksums
	f.Add(pack[packPrefixBytes : bytes.IndexByte(pack[packPrefixBytes:], 0)+packPrefixBytes])
	f.Fuzz(func(t *testing.T, text []byte) {
		_, offsets, err := readManifest(bytes.NewReader(packHead(text)), int64(len(pack)), "model", source.layout)
		slot := int64(source.layout.Layers[0].SlotBytes)
		if err == nil && (offsets[0] == offsets[1] || max(offsets[0], offsets[1])+slot != int64(len(pack))) {
			t.Errorf("the offsets %v were accepted", offsets)
		}
	})
}

func TestEachShardIsReadAndWatched(t *testing.T) {
	first, m, _ := rawSource(t, 8)
	second, _, content := rawSource(t, 16)
	second.shards[0].Start = 1 << 20
	far := Matrix{Offset: 1<<20 + 96, Stride: 2 * int64(m.Bytes), Bytes: m.Bytes, Format: m.Format, Rows: m.Rows, Cols: m.Cols}
	source := &Source{layout: NewLayout(2, [][]Matrix{{m, far}}), shards: append(first.shards, second.shards...)}
	readers, err := source.NewReaders(1, nil)
	must(t, err)
	defer readers.Close()
	slot, err := memory.Map(source.layout.Layers[0].SlotBytes)
	must(t, err)
	defer func() { must(t, memory.Unmap(slot)) }()
	span := source.layout.Layers[0].Spans[1]
	want := make([]byte, span.End-span.Start)
	m.Format.Pack(want, content[96+far.Stride:][:m.Bytes], m.Rows, m.Cols)
	if _, err := readers.All[0].Read(1, 1, slot, true); err != nil || !bytes.Equal(slot[span.Start:span.End], want) {
		t.Errorf("the second shard gave the wrong bytes, %v", err)
	}
	must(t, os.Truncate(second.Path, 100))
	if _, err := readers.All[0].Read(1, 1, slot, true); !errors.Is(err, ErrChanged) ||
		!strings.Contains(err.Error(), second.Path) {
		t.Errorf("a changed shard gave %v", err)
	}
}
