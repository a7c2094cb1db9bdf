package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/host/memory"
)

// addChecksums rewrites a rawSource with a table behind its content, and then flips the bytes at the given offsets.
func addChecksums(t testing.TB, s *Source, content []byte, flipped ...int) {
	var table checksum.Builder
	_, _ = table.Write(content)
	file := slices.Concat(content, table.Finish())
	for _, offset := range flipped {
		file[offset] ^= 1
	}
	must(t, os.WriteFile(s.Path, file, 0o600))
	info, err := os.Stat(s.Path)
	must(t, err)
	s.shards[0].Info = info
}

func readExpert(t *testing.T, s *Source, key int) ([]byte, error) {
	readers, err := s.NewReaders(1, nil)
	must(t, err)
	defer readers.Close()
	slot, err := memory.Map(s.layout.Layers[0].SlotBytes)
	must(t, err)
	defer func() { must(t, memory.Unmap(slot)) }()
	for piece := range s.Pieces(0) {
		if _, err := readers.All[0].Read(key, piece, slot, true); err != nil {
			return nil, err
		}
	}
	return slices.Clone(slot), nil
}

func TestEveryPieceIsCheckedToItsEnds(t *testing.T) {
	source, m, content := rawSource(t, 2005)
	addChecksums(t, source, content)
	_, err := readExpert(t, source, 1)
	must(t, err)
	for _, offset := range []int{len(content) - m.Bytes, len(content) - m.Bytes/2, len(content) - 1} {
		addChecksums(t, source, content, offset)
		if _, err := readExpert(t, source, 1); !errors.Is(err, checksum.ErrDamaged) {
			t.Errorf("at %d: got %v", offset, err)
		}
	}
}

func TestAPackOfVersion1Opens(t *testing.T) {
	model, _, _ := rawSource(t, 8)
	slotBytes := model.layout.Layers[0].SlotBytes
	current := packOf(t, model)
	m, _, err := readManifest(bytes.NewReader(current), int64(blockBytes+2*slotBytes), "model", model.layout)
	must(t, err)
	m.Version = 1
	text, err := json.Marshal(m)
	must(t, err)
	must(t, os.WriteFile(model.Path+".pack", slices.Concat(packHead(text), current[blockBytes:][:2*slotBytes]), 0o600))
	model.digest = "of checksums that the model got later"
	pack, err := model.OpenPack(model.Path+".pack", "model")
	must(t, err)
	got, errPack := readExpert(t, pack, 0)
	want, errModel := readExpert(t, model, 0)
	if err := errors.Join(errPack, errModel); err != nil || !bytes.Equal(got, want) || !pack.IsUncheckedPack {
		t.Errorf("got other bytes, or %v", err)
	}
}
