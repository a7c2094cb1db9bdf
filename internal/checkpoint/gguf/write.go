package gguf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/host/wholefile"
	"github.com/sluice/sluice/internal/round"
)

// Writer writes a GGUF file in one go: the header at once, then the tensors' bytes as they are written, and last
// a table of checksums, which other readers of GGUF ignore.
type Writer struct {
	out           io.Writer
	checksums     checksum.Builder
	alignment     int64
	pending       []Tensor // the first is being written
	offset, bytes int64    // both without the table
}

// NewWriter writes the header to out, and fills in Offset and Bytes of its tensors.
// Keys are written in sorted order, so that equal headers give equal bytes.
func NewWriter(out io.Writer, h *Header) (*Writer, error) {
	alignment, err := h.Metadata.alignment()
	if err != nil {
		return nil, err
	}
	le := binary.LittleEndian
	b := le.AppendUint32([]byte(magic), version)
	b = le.AppendUint64(b, uint64(len(h.Tensors)))
	b = le.AppendUint64(b, uint64(len(h.Metadata)))
	for _, key := range slices.Sorted(maps.Keys(h.Metadata)) {
		b, err = appendValue(appendText(b, key), h.Metadata[key])
		if err != nil {
			return nil, fmt.Errorf("key %q: %w", key, err)
		}
	}
	var offset int64
	for i := range h.Tensors {
		t := &h.Tensors[i]
		if err := t.setBytes(); err != nil {
			return nil, err
		}
		t.Offset = offset
		offset = round.Up(offset+t.Bytes, alignment)
		b = le.AppendUint32(appendText(b, t.Name), uint32(len(t.Shape)))
		for _, size := range t.Shape {
			b = le.AppendUint64(b, uint64(size))
		}
		b = le.AppendUint64(le.AppendUint32(b, uint32(t.Type)), uint64(t.Offset))
	}
	for i := range h.Tensors {
		h.Tensors[i].Offset += round.Up(int64(len(b)), alignment)
	}
	w := &Writer{out: out, alignment: alignment, pending: h.Tensors, bytes: round.Up(int64(len(b)), alignment) + offset}
	if err := w.emit(b); err != nil {
		return nil, err
	}
	return w, w.pad()
}

// WriteFile makes a GGUF file at path, whole or not at all, if the disk has room for it. fill writes the tensors.
func WriteFile(path string, h *Header, fill func(*Writer) error) error {
	return wholefile.Write(path, func(file io.Writer) error {
		w, err := NewWriter(file, h)
		if err != nil {
			return err
		}
		if err := wholefile.CheckSpace(filepath.Dir(path), w.Bytes()); err != nil {
			return err
		}
		if err := fill(w); err != nil {
			return err
		}
		return w.Close()
	})
}

// Bytes is the size that the file will have.
func (w *Writer) Bytes() int64 { return w.bytes + checksum.TableBytes(w.bytes) }

// ContentBytes is that size without the checksums.
func (w *Writer) ContentBytes() int64 { return w.bytes }

// Write takes the bytes of the tensors in the header's order, in pieces of any size.
func (w *Writer) Write(p []byte) (written int, err error) {
	for written < len(p) {
		if len(w.pending) == 0 {
			return written, errors.New("more bytes were written than the tensors hold")
		}
		end := w.pending[0].Offset + w.pending[0].Bytes
		n := int(min(int64(len(p)-written), end-w.offset))
		if err := w.emit(p[written : written+n]); err != nil {
			return written, err
		}
		written += n
		if w.offset == end {
			w.pending = w.pending[1:]
			if err := w.pad(); err != nil {
				return written, err
			}
		}
	}
	return written, nil
}

// Close checks that every tensor was written, and writes the checksums. It does not close the underlying writer.
func (w *Writer) Close() error {
	if len(w.pending) > 0 {
		return fmt.Errorf("tensor %q was not written whole", w.pending[0].Name)
	}
	_, err := w.out.Write(w.checksums.Finish())
	return err
}

func (w *Writer) emit(p []byte) error {
	n, err := w.out.Write(p)
	_, _ = w.checksums.Write(p[:n]) // never fails
	w.offset += int64(n)
	return err
}

func (w *Writer) pad() error {
	return w.emit(make([]byte, round.Up(w.offset, w.alignment)-w.offset))
}

func appendText(b []byte, s string) []byte {
	return append(binary.LittleEndian.AppendUint64(b, uint64(len(s))), s...)
}

func appendValue(b []byte, value any) ([]byte, error) {
	le := binary.LittleEndian
	kind := reflect.TypeOf(value)
	isArray := kind != nil && kind.Kind() == reflect.Slice
	if isArray {
		b, kind = le.AppendUint32(b, codeArray), kind.Elem()
	}
	code := slices.Index(goTypes[:], kind)
	if code < 0 || kind == nil {
		return nil, fmt.Errorf("GGUF cannot store a %T", value)
	}
	b = le.AppendUint32(b, uint32(code))
	if isArray {
		b = le.AppendUint64(b, uint64(reflect.ValueOf(value).Len()))
	}
	switch v := value.(type) {
	case string:
		return appendText(b, v), nil
	case []string:
		for _, s := range v {
			b = appendText(b, s)
		}
		return b, nil
	}
	return binary.Append(b, le, value)
}
