package checksum

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

func noise(bytes int) []byte {
	content := make([]byte, bytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func tableOf(content []byte, pieceBytes int) []byte {
	var b Builder
	for piece := range slices.Chunk(content, pieceBytes) {
		_, _ = b.Write(piece)
	}
	return b.Finish()
}

type failer interface{ Fatal(...any) }

func must(t failer, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// store writes content with its table behind it, or beside it.
func store(t failer, path string, content, table []byte, isDownload bool) {
	os.Remove(path + sidecarSuffix)
	if isDownload {
		must(t, errors.Join(os.WriteFile(path, content, 0o600), os.WriteFile(path+sidecarSuffix, table, 0o600)))
		return
	}
	must(t, os.WriteFile(path, slices.Concat(content, table), 0o600))
}

// The table was computed with Python's xxhash and struct.
func TestTheStoredFormat(t *testing.T) {
	const want = "f61978f378cc15eb534c55494353554d01000000000000008813000000000000ad1b1ac738616dcf"
	if got := hex.EncodeToString(tableOf(bytes.Repeat([]byte("0123456789"), 500), 77)); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAReadIsRightOrFails(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	property.Check(t, func(t *rapid.T) {
		content := noise(rapid.IntRange(0, 3).Draw(t, "blocks")*BlockBytes + rapid.IntRange(1, BlockBytes).Draw(t, "rest"))
		table := tableOf(content, rapid.IntRange(1, 3*BlockBytes).Draw(t, "piece"))
		stored, flipped := slices.Clone(content), rapid.IntRange(0, len(content)-1).Draw(t, "flipped")
		stored[flipped] ^= 1
		store(t, path, stored, table, rapid.Bool().Draw(t, "isDownload"))
		f, err := Open(path, Reconvert)
		must(t, err)
		defer f.Close()
		for range 10 {
			from := rapid.IntRange(0, len(content)-1).Draw(t, "from")
			got := make([]byte, rapid.IntRange(1, 3*BlockBytes).Draw(t, "bytes"))
			to := min(from+len(got), len(content))
			var want error
			if flipped/BlockBytes >= from/BlockBytes && flipped/BlockBytes <= (to-1)/BlockBytes {
				want = ErrDamaged
			} else if to < from+len(got) {
				want = io.EOF
			}
			n, err := f.ReadAt(got, int64(from))
			if !errors.Is(err, want) || !bytes.Equal(got[:n], content[from:from+n]) ||
				!errors.Is(want, ErrDamaged) && n != to-from {
				t.Fatalf("got %d bytes and %v, want %v", n, err, want)
			}
		}
	})
}

func verify(t *testing.T, path string) error {
	f, err := Open(path, Reconvert)
	if err != nil {
		return err
	}
	defer f.Close()
	if !f.HasTable() {
		return errors.New("no table")
	}
	return f.Verify(t.Context(), func(int64) {})
}

func TestAnyDamageToASidecarIsFound(t *testing.T) {
	path, content := filepath.Join(t.TempDir(), "file"), noise(2*BlockBytes+100)
	table := tableOf(content, len(content))
	for i := range table {
		flipped := slices.Clone(table)
		flipped[i] ^= 0x80
		for _, damaged := range [][]byte{flipped, table[:i], table[i+1:]} {
			store(t, path, content, damaged, true)
			if err := verify(t, path); !errors.Is(err, ErrDamaged) {
				t.Fatalf("at byte %d: got %v", i, err)
			}
		}
	}
	store(t, path, content[1:], table, true)
	if err := verify(t, path); !errors.Is(err, ErrDamaged) {
		t.Errorf("a shorter file gave %v", err)
	}
}

func TestAReadOfManyBlocks(t *testing.T) {
	path, content := filepath.Join(t.TempDir(), "file"), noise(1200*BlockBytes)
	table := tableOf(content, len(content))
	for _, want := range []error{nil, ErrDamaged} {
		store(t, path, content, table, false)
		f, err := Open(path, Reconvert)
		must(t, err)
		_, err = f.ReadAt(make([]byte, len(content)), 0)
		if !errors.Is(err, want) || !errors.Is(verify(t, path), want) {
			t.Errorf("got %v, want %v", err, want)
		}
		must(t, f.Close())
		content[len(content)-1]++
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(slices.Concat([]byte("content"), tableOf([]byte("content"), 7)))
	f.Fuzz(func(t *testing.T, data []byte) {
		path := filepath.Join(t.TempDir(), "file")
		must(t, os.WriteFile(path, data, 0o600))
		if verify(t, path) != nil {
			return
		}
		for n := range data {
			if int64(n)+TableBytes(int64(n)) == int64(len(data)) && bytes.Equal(data[n:], tableOf(data[:n], BlockBytes)) {
				return
			}
		}
		t.Error("a file passed that does not end with its table")
	})
}
