package gguf

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"reflect"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/round"
)

// earlyOllamaMXFP4 is a retired type's number, which Ollama's first gpt-oss files took for a layout of their own.
const earlyOllamaMXFP4 Type = 4

// ik_llama.cpp numbers its own types in this range. Files of the large models often have them.
const firstForkType, lastForkType Type = 133, 399

// ReadAheadBytes is the most that is read beyond a header.
const ReadAheadBytes = 256 << 10

// readHeader reads and checks the header of a GGUF file of size bytes.
func readHeader(r io.ReaderAt, size int64) (header *Header, hash uint64, err error) {
	d := &decoder{in: bufio.NewReaderSize(io.NewSectionReader(r, 0, size), ReadAheadBytes), size: size, hash: xxh3.New()}
	if err := d.preamble(); err != nil {
		return nil, 0, err
	}
	tensors := d.count("tensors", maxTensors, 32)
	keys := d.count("metadata keys", maxKeys, 13)
	header = &Header{Metadata: d.metadata(keys), Tensors: d.tensors(tensors)}
	if d.err != nil {
		return nil, 0, d.err
	}
	if err := place(header, d.offset, size); err != nil {
		return nil, 0, err
	}
	return header, d.hash.Sum64(), nil
}

// place makes the tensors' offsets count from the start of the file, and checks them.
func place(h *Header, headerBytes, fileBytes int64) error {
	alignment, err := h.Metadata.alignment()
	if err != nil {
		return fmt.Errorf("%w: %w", errCorrupt, err)
	}
	start := round.Up(headerBytes, alignment)
	for i := range h.Tensors {
		t := &h.Tensors[i]
		if t.Offset < 0 || t.Offset > 1<<60 || t.Offset%alignment != 0 {
			return fmt.Errorf("%w: tensor %q has the impossible offset %d", errCorrupt, t.Name, uint64(t.Offset))
		}
		t.Offset += start
	}
	var end int64
	byOffset := func(a, b Tensor) int { return cmp.Compare(a.Offset, b.Offset) }
	for _, t := range slices.SortedFunc(slices.Values(h.Tensors), byOffset) {
		if t.Offset < end {
			return fmt.Errorf("%w: tensor %q overlaps another", errCorrupt, t.Name)
		}
		end = t.Offset + t.Bytes
	}
	if end > fileBytes {
		return fmt.Errorf("%w: it has %d bytes, and its tensors need %d", errTruncated, fileBytes, end)
	}
	return nil
}

// decoder reads a header. After the first error it yields zero values, so callers check err once.
type decoder struct {
	in           *bufio.Reader
	offset, size int64
	scratch      []byte
	hash         *xxh3.Hasher // of all that was taken
	err          error
}

func (d *decoder) fail(cause error, format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("%w: %s", cause, fmt.Sprintf(format, args...))
	}
}

func (d *decoder) preamble() error {
	start, err := d.in.Peek(64)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case len(start) == 0:
		return fmt.Errorf("%w: it is empty", errTruncated)
	case bytes.HasPrefix(start, []byte("version https://git-lfs")):
		return fmt.Errorf("%w: it is a Git LFS pointer; run `git lfs pull` to fetch the file itself", errNotGGUF)
	case !bytes.HasPrefix(start, []byte(magic)):
		return fmt.Errorf("%w: it starts with %q", errNotGGUF, start[:min(len(start), 8)])
	}
	d.take(len(magic))
	switch v := d.uint32(); {
	case d.err != nil || v == 2 || v == version: // they differ only in that 3 may be big-endian
		return d.err
	case bits.ReverseBytes32(v) == version:
		return errors.New("big-endian GGUF is not supported; use a little-endian file")
	default:
		return fmt.Errorf("GGUF version %d is not supported; use a file of version 2 or 3", v)
	}
}

// fits reports whether n more bytes can belong to the header.
func (d *decoder) fits(n int64) bool {
	if d.offset+n > d.size {
		d.fail(errTruncated, "it ends inside its header, after %d bytes", d.size)
	} else if d.offset+n > maxHeaderBytes {
		d.fail(errCorrupt, "its header is over the limit of %d MiB", maxHeaderBytes>>20)
	}
	return d.err == nil
}

// take returns the next n bytes, valid until the next call, or nil after an error.
func (d *decoder) take(n int) []byte {
	if !d.fits(int64(n)) {
		return nil
	}
	d.scratch = slices.Grow(d.scratch[:0], n)[:n]
	if _, err := io.ReadFull(d.in, d.scratch); err != nil {
		d.err = fmt.Errorf("read the header: %w", err)
		return nil
	}
	d.offset += int64(n)
	_, _ = d.hash.Write(d.scratch) // never fails
	return d.scratch
}

func (d *decoder) uint32() uint32 {
	if b := d.take(4); b != nil {
		return binary.LittleEndian.Uint32(b)
	}
	return 0
}

func (d *decoder) uint64() uint64 {
	if b := d.take(8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// count reads a number of items, each of at least itemBytes, and checks that the file can hold them.
func (d *decoder) count(what string, limit uint64, itemBytes int64) int {
	n := d.uint64()
	if n > limit {
		d.fail(errCorrupt, "it claims %d %s, and the limit is %d", n, what, limit)
	}
	if d.err != nil || !d.fits(int64(n)*itemBytes) {
		return 0
	}
	return int(n)
}

func (d *decoder) text(limit uint64) string {
	return string(d.take(d.count("bytes in a string", limit, 1)))
}

func (d *decoder) metadata(keys int) Metadata {
	m := make(Metadata, keys)
	for i := 0; i < keys && d.err == nil; i++ {
		key := d.text(maxNameBytes)
		if _, seen := m[key]; seen {
			d.fail(errCorrupt, "the key %q appears twice", key)
		}
		m[key] = d.value(key)
	}
	return m
}

func (d *decoder) value(key string) any {
	code := d.uint32()
	isArray := code == codeArray
	if isArray {
		code = d.uint32()
	}
	if code >= uint32(len(goTypes)) || code == codeArray {
		d.fail(errCorrupt, "the key %q has a value of the unsupported kind %d", key, code)
		return nil
	}
	if code == codeString {
		if !isArray {
			return d.text(maxHeaderBytes)
		}
		texts := make([]string, d.count("strings in an array", maxArrayLength, 8))
		for i := 0; i < len(texts) && d.err == nil; i++ {
			texts[i] = d.text(maxHeaderBytes)
		}
		return texts
	}
	n, itemBytes := 1, int(goTypes[code].Size())
	if isArray {
		n = d.count("numbers in an array", maxArrayLength, int64(itemBytes))
	}
	raw := d.take(n * itemBytes)
	if d.err != nil {
		return nil
	}
	values := reflect.MakeSlice(reflect.SliceOf(goTypes[code]), n, n)
	_, d.err = binary.Decode(raw, binary.LittleEndian, values.Interface())
	if isArray {
		return values.Interface()
	}
	return values.Index(0).Interface()
}

func (d *decoder) tensors(n int) []Tensor {
	tensors := make([]Tensor, n)
	seen := make(map[string]bool, n)
	for i := 0; i < n && d.err == nil; i++ {
		t := &tensors[i]
		t.Name = d.text(maxNameBytes)
		if seen[t.Name] {
			d.fail(errCorrupt, "tensor %q appears twice", t.Name)
		}
		seen[t.Name] = true
		dimensions := d.uint32()
		if dimensions > maxDimensions {
			d.fail(errCorrupt, "tensor %q has %d dimensions", t.Name, dimensions)
			break
		}
		for range dimensions {
			t.Shape = append(t.Shape, int(d.uint64()))
		}
		t.Type = Type(d.uint32())
		t.Offset = int64(d.uint64())
		if d.err == nil && t.Type.BlockValues() == 0 {
			// More likely a newer or forked ggml than damage.
			d.err = fmt.Errorf("tensor %q has the unknown %v; use another quantization of this model", t.Name, t.Type)
			if t.Type == earlyOllamaMXFP4 {
				d.err = fmt.Errorf("%w, or if Ollama fetched it, pull it again", d.err)
			} else if firstForkType <= t.Type && t.Type <= lastForkType {
				d.err = fmt.Errorf("%w: this one is for ik_llama.cpp, which has types of its own", d.err)
			}
		}
		if err := t.setBytes(); err != nil {
			d.fail(errCorrupt, "%v", err)
		}
	}
	return tensors
}
