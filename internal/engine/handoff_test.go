package engine

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

const handoffTokens = 150

func trailerBytes(s *Sequence) int { return 4 + s.codec().SummaryBytes }

// handOff exports a prompt while it is computed.
func handOff(t testing.TB, e *Engine) []byte {
	s := e.NewSequence()
	defer s.Release()
	var out bytes.Buffer
	var group sync.WaitGroup
	group.Go(func() { generate(t, s, randomTokens(1, handoffTokens), 1) })
	if err := s.Export(t.Context(), &out, handoffTokens); err != nil || int64(out.Len()) != s.ExportBytes(handoffTokens) {
		t.Errorf("exported %d bytes of %d: %v", out.Len(), s.ExportBytes(handoffTokens), err)
	}
	group.Wait()
	return out.Bytes()
}

func TestImportedSequenceGoesOnWithTheSameBits(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	e := open(t, path, withPages(t, path, Config{Prefix: noPrefixes()}, 3))
	want := generateAlone(t, e, append(randomTokens(1, handoffTokens), 7), 5)
	whole := handOff(t, e)

	check := func(name string, handoff []byte, wantComputed int, beforeExtend func()) {
		s := e.NewSequence()
		defer s.Release()
		if err := s.Import(t.Context(), bytes.NewReader(handoff)); err != nil || s.table.Computed() != wantComputed {
			t.Fatalf("%s: imported %d positions, want %d (%v)", name, s.table.Computed(), wantComputed, err)
		}
		beforeExtend()
		if !slices.Equal(generate(t, s, []int32{7}, 5), want) {
			t.Errorf("%s: the logits differ", name)
		}
	}
	check("whole", whole, handoffTokens, func() {})

	hog := e.NewSequence()
	generate(t, hog, []int32{1}, 1)
	check("receiver without room", whole, 0, hog.Release)

	older, sender := e.NewSequence(), e.NewSequence()
	generate(t, sender, randomTokens(1, handoffTokens), 1)
	generate(t, older, []int32{1}, 1)
	var empty bytes.Buffer
	if err := sender.Export(t.Context(), &empty, handoffTokens); err != nil {
		t.Fatal(err)
	}
	older.Release()
	sender.Release()
	check("sender that lost its last page", empty.Bytes(), 128, func() {})
}

func TestImportRefusesWhatItCannotTrust(t *testing.T) {
	e := open(t, testmodel.GGUF(t, "dense", "q8_0"), Config{})
	good := handOff(t, e)
	const version, tokensAt = 3, 53
	patched := func(offset int, value uint32) []byte {
		bad := slices.Clone(good)
		binary.LittleEndian.PutUint32(bad[offset:], value)
		return bad
	}
	for want, handoff := range map[string][]byte{
		"EOF":                    good[:len(good)/2],
		"not a hand-off":         patched(4, version+1),
		"context exceeded":       patched(16, 1<<31-1),
		"not finite":             patched(tokensAt+4*handoffTokens+4, 0xfc00_0000),
		"outside the vocabulary": patched(tokensAt, 1<<20),
		"this worker lacks":      patched(tokensAt+4*handoffTokens, 3),
	} {
		s := e.NewSequence()
		if err := s.Import(t.Context(), bytes.NewReader(handoff)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		s.Release()
	}
}

func FuzzImport(f *testing.F) {
	e := open(f, testmodel.GGUF(f, "moe", "q8_0"), Config{})
	f.Add(handOff(f, e))
	f.Fuzz(func(t *testing.T, handoff []byte) {
		s := e.NewSequence()
		defer s.Release()
		if s.Import(t.Context(), bytes.NewReader(handoff)) == nil {
			generate(t, s, []int32{1}, 1)
		}
	})
}
