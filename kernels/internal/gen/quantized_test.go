package main

import (
	"encoding/binary"
	"fmt"
	"testing"
)

// The bytes are what GNU as 2.40 makes of `{vex} vpdpbusd %ymm<signed>, %ymm<unsigned>, %ymm<sum>`.
func TestVEXDotQuadsMatchesGNUAssembler(t *testing.T) {
	for registers, want := range map[[3]string]string{
		{"Y0", "Y0", "Y0"}:    "c4 e2 7d 50 c0",
		{"Y1", "Y2", "Y3"}:    "c4 e2 6d 50 d9",
		{"Y8", "Y0", "Y0"}:    "c4 c2 7d 50 c0",
		{"Y0", "Y8", "Y0"}:    "c4 e2 3d 50 c0",
		{"Y0", "Y0", "Y8"}:    "c4 62 7d 50 c0",
		{"Y7", "Y7", "Y7"}:    "c4 e2 45 50 ff",
		{"Y2", "Y1", "Y15"}:   "c4 62 75 50 fa",
		{"Y13", "Y10", "Y6"}:  "c4 c2 2d 50 f5",
		{"Y15", "Y15", "Y15"}: "c4 42 05 50 ff",
	} {
		q := quantized{file: &file{}}
		q.vexDot(vpdpbusd, registers[0], registers[1], registers[2])
		var first uint32
		var last byte
		if _, err := fmt.Sscanf(q.lines[0], "LONG $%v; BYTE $%v", &first, &last); err != nil {
			t.Fatalf("%q: %v", q.lines[0], err)
		}
		if got := fmt.Sprintf("% x", append(binary.LittleEndian.AppendUint32(nil, first), last)); got != want {
			t.Errorf("%v is encoded as %s, want %s", registers, got, want)
		}
	}
}
