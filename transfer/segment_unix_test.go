//go:build unix

package transfer

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestASegmentIsPrivateAndEndsWithItsSender(t *testing.T) {
	dir := t.TempDir()
	e := New(nil, Config{SegmentDir: dir})
	s, err := createSegment(dir, "id", "proof")
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	e.Sweep()
	if info, err := os.Stat(s.file.Name()); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the segment of a live sender: %v, %v", info, err)
	}
	s.file.Close() // the lock goes with the descriptor and the mapping, as at the process's death
	(&segment{memory: s.memory}).close()
	s.memory = nil
	e.Sweep()
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("the sweep left %v", left)
	}
}

func TestASweepLeavesASegmentThatIsNotLockedYet(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(segmentPath(dir, "id"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	New(nil, Config{SegmentDir: dir}).Sweep()
	if _, err := os.Stat(segmentPath(dir, "id")); err != nil {
		t.Error(err)
	}
	// Its sender was killed before it could lock it.
	if err := os.Chtimes(segmentPath(dir, "id"), time.Time{}, time.Now().Add(-lockTime)); err != nil {
		t.Fatal(err)
	}
	New(nil, Config{SegmentDir: dir}).Sweep()
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("the sweep left %v", left)
	}
}

func TestAnOfferCannotChooseAFile(t *testing.T) {
	dir := t.TempDir()
	e := New(nil, Config{SegmentDir: dir})
	s, err := createSegment(dir, "real", "proof")
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	if err := os.Symlink(s.file.Name(), segmentPath(dir, "link")); err != nil {
		t.Fatal(err)
	}
	offer := Offer{ID: "x/../" + filepath.Base(s.file.Name()), Transport: SHM, Proof: "proof"}
	if _, err := e.Accept(t.Context(), offer); err == nil {
		t.Error("an id with a path was accepted")
	}
	for _, test := range [][3]string{{"link", "proof", NATS}, {"real", "proo", NATS}, {"real", "", NATS}, {"real", "proof", SHM}} {
		reader, err := e.Accept(t.Context(), Offer{ID: test[0], Transport: SHM, Proof: test[1]})
		if err != nil {
			t.Fatal(err)
		}
		if timing, _ := reader.Timing(); timing.Transport != test[2] {
			t.Errorf("id %s with the proof %q goes by %s", test[0], test[1], timing.Transport)
		}
		reader.Close()
	}
	if _, err := os.Stat(s.file.Name()); err == nil {
		t.Error("the segment kept its name after it was opened")
	}
}

func TestAFolderThatFillsUpLeavesTheRestToNATS(t *testing.T) {
	data := make([]byte, 2*windowPieces*pieceBytes+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	config := Config{SegmentDir: t.TempDir()}
	from, to := pair(t, config, config)
	writer, reader := connect(t, t.Context(), from, to)
	defer reader.Close()
	if err := writer.segment.reshape(maxRingBytes, 0); err != nil || !writer.segment.reserveSlot(0) {
		t.Fatal("no first slot", err)
	}
	writer.segment.file.Close() // no more can be reserved
	done := send(writer, 100_003, data)
	got, err := io.ReadAll(reader)
	received, _ := reader.Timing()
	if sent := <-done; err != nil || !bytes.Equal(got, data) || sent.Transport != NATS || received.Transport != NATS {
		t.Errorf("got %d bytes of %d, sent by %s and received by %s, %v", len(got), len(data), sent.Transport, received.Transport, err)
	}
}
