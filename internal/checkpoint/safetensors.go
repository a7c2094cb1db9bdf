package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// stored is a tensor in a safetensors file.
type stored struct {
	file   io.ReaderAt
	shard  string // its name
	offset int64
	dtype  string
	kind   gguf.Type // valid if isFloat
	shape  []int     // in PyTorch's order: columns last

	isFloat bool
}

// weights holds the open safetensors files of a checkpoint.
type weights struct {
	tensors map[string]stored
	files   []io.Closer
}

func openWeights(dir string, open gguf.Opener) (*weights, error) {
	names, err := shardNames(dir)
	if err != nil {
		return nil, err
	}
	w := &weights{tensors: map[string]stored{}}
	for _, name := range names {
		if err := w.add(open, name); err != nil {
			w.close()
			if errors.Is(err, fs.ErrNotExist) {
				return nil, fmt.Errorf("%s is missing; download it (weights are read from safetensors only)", name)
			}
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return w, nil
}

// openIn opens the files of a folder by their names. Reads of a download are checked.
func openIn(dir string) gguf.Opener {
	return func(name string) (io.ReaderAt, int64, error) {
		file, err := checksum.Open(filepath.Join(dir, name), checksum.Refetch)
		if err != nil {
			return nil, 0, err
		}
		return file, file.Info.Size(), nil
	}
}

func (w *weights) add(open gguf.Opener, shard string) error {
	file, bytes, err := open(shard)
	if err != nil {
		return err
	}
	if closer, ok := file.(io.Closer); ok {
		w.files = append(w.files, closer)
	}
	tensors, err := readSafetensors(file, bytes)
	for name, tensor := range tensors {
		if _, seen := w.tensors[name]; seen {
			return fmt.Errorf("tensor %q is in another shard too; download the checkpoint again", name)
		}
		tensor.shard = shard
		w.tensors[name] = tensor
	}
	return err
}

func (w *weights) close() {
	for _, file := range w.files {
		file.Close()
	}
}

// readSafetensors reads the header of a file: its length in 8 bytes, then JSON.
func readSafetensors(file io.ReaderAt, fileBytes int64) (map[string]stored, error) {
	damaged := func(format string, args ...any) error {
		return fmt.Errorf("the file is cut off or corrupt: %s; delete it and download it again", fmt.Sprintf(format, args...))
	}
	start := make([]byte, 32)
	if _, err := file.ReadAt(start, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if isLFSPointer(start) {
		return nil, fmt.Errorf("it %w", errLFSPointer)
	}
	headerBytes := binary.LittleEndian.Uint64(start)
	if headerBytes > maxSettingsBytes || int64(headerBytes)+8 > fileBytes {
		return nil, damaged("it has %d bytes, and claims a header of %d", fileBytes, headerBytes)
	}
	header := make([]byte, headerBytes)
	if _, err := file.ReadAt(header, 8); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	var entries map[string]json.RawMessage
	if err := json.Unmarshal(header, &entries); err != nil {
		return nil, damaged("%v", err)
	}
	delete(entries, "__metadata__")
	dataStart := 8 + int64(headerBytes)
	floats := map[string]gguf.Type{"F32": gguf.F32, "F16": gguf.F16, "BF16": gguf.BF16}
	tensors := make(map[string]stored, len(entries))
	for name, raw := range entries {
		var entry struct {
			Dtype string
			Shape []int
			Span  [2]int64 `json:"data_offsets"`
		}
		if err := json.Unmarshal(raw, &entry); err != nil {
			return nil, damaged("tensor %q: %v", name, err)
		}
		begin, end := entry.Span[0], entry.Span[1]
		if begin < 0 || end < begin || end > fileBytes-dataStart {
			return nil, damaged("tensor %q lies outside its %d bytes", name, fileBytes)
		}
		t := stored{file: file, offset: dataStart + begin, dtype: entry.Dtype, shape: entry.Shape}
		t.kind, t.isFloat = floats[entry.Dtype]
		if t.isFloat && !fills(t.shape, t.kind.RowBytes(1), end-begin) {
			return nil, damaged("tensor %q of shape %v has %d bytes", name, t.shape, end-begin)
		}
		tensors[name] = t
	}
	return tensors, nil
}

// fills reports whether shape has exactly bytes. It divides, since a product could overflow.
func fills(shape []int, valueBytes int, bytes int64) bool {
	for _, size := range shape {
		if size <= 0 || bytes%int64(size) != 0 {
			return size == 0 && bytes == 0
		}
		bytes /= int64(size)
	}
	return bytes == int64(valueBytes)
}
