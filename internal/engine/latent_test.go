package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/engine/kvedit"
)

func TestALatentModelRefusesEditsAndAnInfinityInAHandOff(t *testing.T) {
	e := open(t, familyPath(t, "deepseek2"), Config{Threads: 1, Prefix: noPrefixes()})
	if err := e.CheckEditable(); !errors.Is(err, kvedit.ErrRefused) || !strings.Contains(err.Error(), "other than keys and values") {
		t.Errorf("edits give %v", err)
	}
	s, sent := e.NewSequence(), handOff(t, e)
	defer s.Release()
	const halfInfinity = 0x7c00
	binary.LittleEndian.PutUint16(sent[len(sent)-trailerBytes(s)-2:], halfInfinity)
	if err := s.Import(t.Context(), bytes.NewReader(sent)); err == nil || !strings.Contains(err.Error(), "not finite") {
		t.Errorf("an infinity gives %v", err)
	}
}
