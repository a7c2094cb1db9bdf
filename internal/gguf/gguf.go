// Package gguf reads and writes GGUF, the model file format of ggml and llama.cpp.
//
// Reading yields metadata and the place of each tensor, never the tensors themselves. A header
// that was read without error describes tensors that lie whole inside the file and do not overlap.
package gguf

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"sync"

	"github.com/zeebo/xxh3"
)

const (
	magic            = "GGUF"
	version          = 3
	defaultAlignment = 32
)

// Limits on a header, far above any published model's.
const (
	maxHeaderBytes = 256 << 20
	maxKeys        = 1 << 16
	maxArrayLength = 1 << 24
	maxTensors     = 1 << 18
	maxNameBytes   = 1 << 10
	maxDimensions  = 4
	maxValues      = 1 << 48 // in one tensor
	maxAlignment   = 1 << 24
)

// The causes for which a file is refused, for errors.Is.
var (
	ErrNotGGUF   = errors.New("not a GGUF file")
	ErrTruncated = errors.New("the file is cut off")
	ErrCorrupt   = errors.New("the file is corrupt")
)

// Tensor says where a tensor's bytes are and how to read them.
type Tensor struct {
	Name          string
	Shape         []int // in ggml's order: columns first
	Type          Type
	Offset, Bytes int64 // from the start of the file
}

// Values returns the number of values in the tensor.
func (t Tensor) Values() int {
	n := 1
	for _, size := range t.Shape {
		n *= size
	}
	return n
}

// size computes Bytes from Shape and Type, and refuses a shape that cannot be stored.
func (t Tensor) size() (int64, error) {
	if len(t.Shape) == 0 || len(t.Shape) > maxDimensions {
		return 0, fmt.Errorf("tensor %q has %d dimensions", t.Name, len(t.Shape))
	}
	values := uint64(1)
	for _, size := range t.Shape {
		var overflow uint64
		overflow, values = bits.Mul64(values, uint64(size))
		if size <= 0 || overflow != 0 || values > maxValues {
			return 0, fmt.Errorf("tensor %q has the impossible shape %v", t.Name, t.Shape)
		}
	}
	per := t.Type.BlockValues()
	if per == 0 {
		return 0, fmt.Errorf("tensor %q has the unknown %v", t.Name, t.Type)
	}
	if t.Shape[0]%per != 0 {
		return 0, fmt.Errorf("tensor %q has rows of %d values, but %v needs a multiple of %d", t.Name, t.Shape[0], t.Type, per)
	}
	return int64(t.Type.RowBytes(int(values))), nil
}

// Header is all of a file but the tensors' bytes.
type Header struct {
	Metadata Metadata
	Tensors  []Tensor
}

// Tensor finds a tensor by name.
func (h *Header) Tensor(name string) (Tensor, bool) {
	for i := range h.Tensors {
		if h.Tensors[i].Name == name {
			return h.Tensors[i], true
		}
	}
	return Tensor{}, false
}

// File is an open GGUF file. It is safe for concurrent use.
type File struct {
	Header
	Path string

	file        *os.File
	info        os.FileInfo
	fingerprint func() (string, error)
}

// Open opens the file at path and reads its header.
func Open(path string) (*File, error) {
	// Opening a pipe would block, so look first.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: %w: it is not a regular file", path, ErrNotGGUF)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, err
	}
	header, headerBytes, err := readHeader(file, info.Size())
	if err != nil {
		file.Close()
		if errors.Is(err, ErrTruncated) || errors.Is(err, ErrCorrupt) {
			return nil, fmt.Errorf("%s: %w; delete it, then download or convert it again", path, err)
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if parts, _ := header.Metadata.Int("split.count"); parts > 1 {
		file.Close()
		return nil, fmt.Errorf("%s is one of %d parts of a model; join them with llama-gguf-split --merge", path, parts)
	}
	f := &File{Header: *header, Path: path, file: file, info: info}
	f.fingerprint = sync.OnceValues(func() (string, error) { return f.hashSamples(headerBytes) })
	return f, nil
}

// Info describes the file as it was when it was opened.
func (f *File) Info() os.FileInfo { return f.info }

// ReadAt reads from the file as [io.ReaderAt] does.
func (f *File) ReadAt(p []byte, offset int64) (int, error) { return f.file.ReadAt(p, offset) }

// Close closes the file. The header stays valid.
func (f *File) Close() error { return f.file.Close() }

// Fingerprint tells models apart without reading them whole: it hashes the header, and the start,
// middle and end of every tensor. It is no checksum, and misses damage between the samples.
func (f *File) Fingerprint() (string, error) { return f.fingerprint() }

func (f *File) hashSamples(headerBytes int64) (string, error) {
	const sampleBytes = 256
	hash := xxh3.New()
	buffer := make([]byte, 64<<10)
	add := func(offset, bytes int64) error {
		n, err := io.CopyBuffer(hash, io.NewSectionReader(f, offset, bytes), buffer)
		if err == nil && n < bytes {
			return fmt.Errorf("%s: %w", f.Path, ErrTruncated)
		}
		return err
	}
	if err := add(0, headerBytes); err != nil {
		return "", err
	}
	for _, t := range f.Tensors {
		n := min(sampleBytes, t.Bytes)
		for _, at := range []int64{0, (t.Bytes - n) / 2, t.Bytes - n} {
			if err := add(t.Offset+at, n); err != nil {
				return "", err
			}
		}
	}
	return fmt.Sprintf("%016x", hash.Sum64()), nil
}

func alignUp(n, alignment int64) int64 { return (n + alignment - 1) / alignment * alignment }
