package transfer

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/wire/pace"
)

const (
	segmentPrefix = "sluice-handoff-"
	proofBytes    = 4096 // a page, so that the slots are aligned
	maxRingBytes  = 2 << 20
	ringSlots     = 4
	segmentBytes  = proofBytes + maxRingBytes
)

// segment is a ring buffer of pieces in shared memory. It has a name only until the receiver opens it. Its file is sparse, and
// has memory only behind the slots that are in use.
type segment struct {
	memory []byte
	// file is the sender's, and stays open for its lock, which tells Sweep that the sender is alive.
	file *os.File

	// The sender's ring. Piece firstSeq is in its first slot, and the first reservedBytes have memory behind them.
	ringBytes, slotBytes, reservedBytes int
	firstSeq                            uint32
}

func segmentPath(dir, id string) string { return filepath.Join(dir, segmentPrefix+id) }

func (s *segment) at(offset, sizeBytes int) []byte {
	return s.memory[proofBytes+offset:][:sizeBytes:sizeBytes]
}

func slotBytesOf(ringBytes int) int { return max(ringBytes/ringSlots, pace.MinPieceBytes) }

func (s *segment) slots() uint32 { return uint32(s.ringBytes / s.slotBytes) }

func (s *segment) offset(seq uint32) int { return int((seq-s.firstSeq)%s.slots()) * s.slotBytes }

// reshape gives the ring's memory back, and starts one of ringBytes, a power of two, with piece seq. Every earlier
// piece must have been read.
func (s *segment) reshape(ringBytes int, seq uint32) error {
	s.ringBytes, s.slotBytes, s.firstSeq = ringBytes, slotBytesOf(ringBytes), seq
	if s.reservedBytes == 0 {
		return nil
	}
	s.reservedBytes = 0
	return errors.Join(s.file.Truncate(proofBytes), s.file.Truncate(segmentBytes))
}

// reserveSlot reports whether the sender may write piece seq, the next one. Reserving turns a full file
// system into an answer now, in place of a SIGBUS later. Each slot waits for its first use, so that a
// small hand-off takes little.
func (s *segment) reserveSlot(seq uint32) bool {
	offset := s.offset(seq)
	if offset == s.reservedBytes && reserve(s.file, int64(proofBytes+offset), int64(s.slotBytes)) == nil {
		s.reservedBytes += s.slotBytes
	}
	return offset < s.reservedBytes
}

// Sweep removes the segments of senders that were killed before a receiver opened them.
func (e *Endpoint) Sweep() {
	if e.segmentDir == "" {
		return
	}
	entries, _ := os.ReadDir(e.segmentDir) // a folder that cannot be read has no segments of ours
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), segmentPrefix) {
			removeIfAbandoned(filepath.Join(e.segmentDir, entry.Name()))
		}
	}
}
