package gguf

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
)

// written returns a file of several blocks, and its size without the checksums.
func written(t *testing.T) (data []byte, contentBytes int) {
	var file bytes.Buffer
	h := &Header{
		Metadata: Metadata{"text": strings.Repeat("header ", 1000)},
		Tensors:  []Tensor{{Name: "a", Shape: []int{3000}, Type: F32}, {Name: "b", Shape: []int{1001}, Type: F32}},
	}
	w, err := NewWriter(&file, h)
	if err != nil {
		t.Fatal(err)
	}
	_, err = w.Write(bytes.Repeat([]byte("data"), 4001))
	contentBytes = file.Len()
	if err := errors.Join(err, w.Close()); err != nil || w.Bytes() != int64(file.Len()) {
		t.Fatalf("wrote %d of %d bytes: %v", file.Len(), w.Bytes(), err)
	}
	return file.Bytes(), contentBytes
}

// load opens data as a file, and reads every tensor.
func load(t *testing.T, path string, data []byte) (fingerprint, digest string, err error) {
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := Open(path)
	if err != nil {
		return "", "", err
	}
	defer f.Close()
	for _, tensor := range f.Tensors {
		if _, err := io.Copy(io.Discard, io.NewSectionReader(f, tensor.Offset, tensor.Bytes)); err != nil {
			return "", "", err
		}
	}
	fingerprint, err = f.Fingerprint()
	return fingerprint, f.Digest(), err
}

func TestZeroesAnywhereAreFound(t *testing.T) {
	data, _ := written(t)
	path := filepath.Join(t.TempDir(), "model.gguf")
	for from := 0; from < len(data); from += 251 {
		for _, length := range []int{100, 4096} { // The last ones take the checksums with them.
			damaged := slices.Clone(data)
			clear(damaged[from:min(from+length, len(data))])
			_, _, err := load(t, path, damaged)
			if !errors.Is(err, checksum.ErrDamaged) || !strings.Contains(err.Error(), path) ||
				!strings.Contains(err.Error(), "sluice pull") {
				t.Fatalf("%d zeroes at %d of %d: got %v", length, from, len(data), err)
			}
		}
	}
}

func TestAChangeOfLengthIsDamage(t *testing.T) {
	data, _ := written(t)
	path := filepath.Join(t.TempDir(), "model.gguf")
	for _, changed := range [][]byte{data[:len(data)-1], data[:len(data)-32], append(slices.Clone(data), '\n')} {
		if _, _, err := load(t, path, changed); !errors.Is(err, checksum.ErrDamaged) {
			t.Errorf("%d bytes of %d: got %v", len(changed), len(data), err)
		}
	}
}

func TestChecksumsLeaveTheFingerprintAlone(t *testing.T) {
	data, contentBytes := written(t)
	path := filepath.Join(t.TempDir(), "model.gguf")
	with, digest, err := load(t, path, data)
	without, noDigest, errWithout := load(t, path, data[:contentBytes])
	if err := errors.Join(err, errWithout); err != nil || with != without || digest == "" || noDigest != "" {
		t.Errorf("got the fingerprints %q and %q, the digests %q and %q, and %v", with, without, digest, noDigest, err)
	}
}
