package checksum_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/test/property"
)

const blockBytes = checksum.BlockBytes

type fataler interface{ Fatal(...any) }

func need(t fataler, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func openFiller(t *testing.T, path string, bytes int) *checksum.Filler {
	filler, err := checksum.OpenFiller(t.Context(), path, int64(bytes), func() {})
	need(t, err)
	return filler
}

func noise(bytes int) []byte {
	content := make([]byte, bytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func TestAPartialFileGivesWhatWasCommittedAndNothingElse(t *testing.T) {
	path := filepath.Join(t.TempDir(), "partial")
	property.Check(t, func(rt *rapid.T) {
		content := noise(rapid.IntRange(1, 12*blockBytes).Draw(rt, "bytes"))
		if rapid.Bool().Draw(rt, "zeros") { // which a hole has too
			clear(content)
		}
		blocks, held := (len(content)+blockBytes-1)/blockBytes, map[int]bool{}
		filler := openFiller(t, path, len(content))
		defer os.Remove(path)
		defer filler.Close()
		reader, err := checksum.OpenPartial(path)
		need(rt, err)
		defer reader.Close()
		for puts := rapid.IntRange(1, 3).Draw(rt, "puts"); puts > 0; puts-- {
			first := rapid.IntRange(0, blocks-1).Draw(rt, "first")
			end := rapid.IntRange(first+1, blocks).Draw(rt, "end")
			need(rt, filler.Put(content[first*blockBytes:min(end*blockBytes, len(content))], int64(first*blockBytes)))
			if puts > 1 { // The last is as a killed writer leaves it.
				need(rt, filler.Commit())
				for block := first; block < end; block++ {
					held[block] = true
				}
			}
		}
		start := rapid.IntRange(0, len(content)-1).Draw(rt, "start")
		got := make([]byte, rapid.IntRange(1, len(content)-start).Draw(rt, "length"))
		var absentBytes int64
		for block := start / blockBytes; block*blockBytes < start+len(got); block++ {
			if !held[block] {
				absentBytes += int64(min(blockBytes, len(content)-block*blockBytes))
			}
		}
		missing, err := reader.Missing(checksum.Span{Start: int64(start), End: int64(start + len(got))})
		if err != nil || checksum.TotalBytes(missing) != absentBytes {
			rt.Fatalf("%v are missing, want %d bytes: %v", missing, absentBytes, err)
		}
		_, err = reader.ReadAt(got, int64(start))
		if absentBytes > 0 && !errors.Is(err, checksum.ErrAbsent) || absentBytes == 0 && (err != nil || !bytes.Equal(got, content[start:][:len(got)])) {
			rt.Fatalf("with %d bytes absent, a read gives %v", absentBytes, err)
		}
	})
}

func TestAPartialFileTakesNothingOfAnotherContent(t *testing.T) {
	path, content := filepath.Join(t.TempDir(), "partial"), noise(4*blockBytes)
	filler := openFiller(t, path, len(content))
	need(t, filler.Put(content[2*blockBytes:3*blockBytes], 2*blockBytes))
	need(t, filler.Close())

	filler = openFiller(t, path, len(content))
	need(t, filler.Put(make([]byte, 2*blockBytes), 0))
	if err := filler.Put(make([]byte, 2*blockBytes), 2*blockBytes); !errors.Is(err, checksum.ErrConflict) {
		t.Errorf("other bytes for a block: %v", err)
	}
	filler.Close()
	if (checksum.Supply{Path: path}).Has(checksum.Span{End: 1}) {
		t.Error("what came just before the conflict was kept")
	}
	if _, err := checksum.OpenFiller(t.Context(), path, 5*blockBytes, func() {}); !errors.Is(err, checksum.ErrConflict) {
		t.Errorf("another size: %v", err)
	}
}

func TestADamagedFileIsNotEmptiedUnderItsReaders(t *testing.T) {
	path, content := filepath.Join(t.TempDir(), "partial"), noise(blockBytes)
	filler := openFiller(t, path, len(content))
	need(t, errors.Join(filler.Put(content, 0), filler.Close()))
	reader, err := checksum.OpenPartial(path)
	need(t, err)
	defer reader.Close()
	need(t, os.Truncate(path, reader.Info.Size()+1))
	// Windows refuses to replace a file that is open.
	if filler, err := checksum.OpenFiller(t.Context(), path, blockBytes, func() {}); err == nil {
		need(t, filler.Close())
	}
	got := make([]byte, len(content))
	if _, err := reader.ReadAt(got, 0); err != nil || !bytes.Equal(got, content) {
		t.Errorf("the reader has lost its block: %v", err)
	}
}

// A writer may die before a new file has its size, or its head.
func FuzzPartialFile(f *testing.F) {
	f.Add([]byte{}, uint32(0))
	f.Add([]byte{}, uint32(1<<16+10))
	f.Add([]byte("SLUIPART\x01\x00\x00\x00\x00\x00\x00\x00\x0a\x00\x00\x00\x00\x00\x00\x00"), uint32(1<<16+10))
	f.Add([]byte("SLUIPART\x01\x00\x00\x00\x00\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\x7f"), uint32(1<<16))
	f.Fuzz(func(t *testing.T, start []byte, size uint32) {
		path := filepath.Join(t.TempDir(), "partial")
		need(t, os.WriteFile(path, start, 0o644))
		need(t, os.Truncate(path, int64(size%(1<<20))))
		filler, err := checksum.OpenFiller(t.Context(), path, 10, func() {})
		if errors.Is(err, checksum.ErrConflict) {
			return
		}
		need(t, err)
		defer filler.Close()
		_, err = filler.DropDamaged(t.Context(), func(int64) {})
		need(t, errors.Join(err, filler.Put([]byte("0123456789"), 0), filler.Commit()))
		got := make([]byte, 10)
		if _, err := filler.ReadAt(got, 0); err != nil || string(got) != "0123456789" {
			t.Errorf("got %q: %v", got, err)
		}
	})
}
