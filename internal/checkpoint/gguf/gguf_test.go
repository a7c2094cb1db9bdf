package gguf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

// reference is a file that the gguf Python package wrote; see testdata/generate.py.
func reference(t testing.TB) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/reference.gguf")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func parse(data []byte) (*Header, error) {
	header, _, err := readHeader(bytes.NewReader(data), int64(len(data)))
	return header, err
}

func TestReadsWhatPythonWrote(t *testing.T) {
	data := reference(t)
	h, err := parse(data)
	if err != nil {
		t.Fatal(err)
	}
	for key, want := range (Metadata{
		"general.architecture": "test", "u8": uint8(200), "i16": int16(-3), "u64": uint64(1 << 40),
		"f32": float32(0.5), "f64": 0.1, "yes": true, "texts": []string{"a", "", "日本"}, "ints": []int32{1, -2},
	}) {
		if diff := cmp.Diff(want, h.Metadata[key]); diff != "" {
			t.Errorf("%s: %s", key, diff)
		}
	}
	if n, ok := h.Metadata.Int("u64"); !ok || n != 1<<40 {
		t.Errorf("Int(u64) = %d, %v", n, ok)
	}
	if v, _ := h.Metadata.Floats("ints"); !slices.Equal(v, []float64{1, -2}) {
		t.Errorf("Floats(ints) = %v", v)
	}
	for _, key := range []string{"f32", "texts", "absent"} {
		if _, ok := h.Metadata.Int(key); ok {
			t.Errorf("Int(%s) succeeded", key)
		}
	}
	second, _ := h.Tensor("second")
	if !slices.Equal(second.Shape, []int{4, 2}) ||
		!bytes.Equal(data[second.Offset:][:second.Bytes], []byte{0, 1, 2, 3, 4, 5, 6, 7}) {
		t.Errorf("second = %+v", second)
	}
	types, _ := h.Metadata.Texts("types")
	for id, b := range blocks {
		line := fmt.Sprint(uint32(id), " ", b.name, " ", b.values, " ", b.bytes)
		// The Python package still has Q8_1 at its old size. No file stores that type.
		if b.name != "Q8_1" && !slices.Contains(types, line) {
			t.Errorf("the gguf package has no type %q", line)
		}
	}
}

func TestEveryCutIsRefused(t *testing.T) {
	data := reference(t)
	h, _ := parse(data)
	last := h.Tensors[len(h.Tensors)-1]
	for n := len(magic); n < int(last.Offset+last.Bytes); n++ {
		if _, err := parse(data[:n]); !errors.Is(err, errTruncated) {
			t.Fatalf("cut at %d: %v", n, err)
		}
	}
}

func TestDamageIsNamed(t *testing.T) {
	data := reference(t)
	second := bytes.Index(data, []byte("second")) + len("second") // dimensions, 2 sizes, type, offset
	patch := func(at int, value any) []byte {
		out := slices.Clone(data)
		if _, err := binary.Encode(out[at:], binary.LittleEndian, value); err != nil {
			t.Fatal(err)
		}
		return out
	}
	for want, file := range map[string][]byte{
		"empty":             nil,
		"git lfs pull":      []byte("version https://git-lfs.github.com/spec/v1\n"),
		"not a GGUF":        []byte("<html>"),
		"version 9":         patch(4, uint32(9)),
		"big-endian":        patch(4, uint32(3<<24)),
		"tensors, and the":  patch(8, uint64(1<<62)),
		"bytes in a string": patch(24, uint64(1<<63)),
		"9 dimensions":      patch(second, uint32(9)),
		"impossible shape":  patch(second+4, []uint64{1 << 32, 1 << 32}),
		"unknown type 999":  patch(second+20, uint32(999)),
		"for ik_llama.cpp":  patch(second+20, uint32(146)),
		"multiple of 32":    patch(second+20, uint32(Q8_0)),
		"overlaps":          patch(second+24, uint64(0)),
		"impossible offset": patch(second+24, uint64(1<<63)),
		"appears twice":     bytes.Replace(data, []byte("f64"), []byte("f32"), 1),
	} {
		if _, err := parse(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestWriteThenRead(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		h := &Header{Tensors: []Tensor{}, Metadata: Metadata{
			"general.alignment": uint32(1) << rapid.IntRange(0, 8).Draw(t, "alignment"),
			"text":              rapid.String().Draw(t, "text"),
			"texts":             rapid.SliceOf(rapid.String()).Draw(t, "texts"),
			"ints":              rapid.SliceOf(rapid.Int64()).Draw(t, "ints"),
			"bool":              rapid.Bool().Draw(t, "bool"),
		}}
		var payload []byte
		for i, kind := range rapid.SliceOfN(rapid.SampledFrom([]Type{F32, Q8_0, Q6_K}), 0, 4).Draw(t, "types") {
			shape := []int{kind.BlockValues(), rapid.IntRange(1, 3).Draw(t, "rows")}
			h.Tensors = append(h.Tensors, Tensor{Name: fmt.Sprint(i), Shape: shape, Type: kind})
			payload = append(payload, bytes.Repeat([]byte{byte(i + 1)}, kind.RowBytes(shape[0])*shape[1])...)
		}
		var file bytes.Buffer
		w, err := NewWriter(&file, h)
		if err != nil {
			t.Fatal(err)
		}
		for piece := range slices.Chunk(payload, rapid.IntRange(1, 300).Draw(t, "piece")) {
			if w.Close() == nil {
				t.Fatal("Close accepted an unfinished file")
			}
			if _, err := w.Write(piece); err != nil {
				t.Fatal(err)
			}
		}
		got, err := parse(file.Bytes())
		if err = errors.Join(err, w.Close()); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(h, got); diff != "" {
			t.Fatal(diff)
		}
		for i, tensor := range got.Tensors {
			if n := bytes.Count(file.Bytes()[tensor.Offset:][:tensor.Bytes], []byte{byte(i + 1)}); int64(n) != tensor.Bytes {
				t.Fatalf("tensor %d holds other bytes", i)
			}
		}
	})
}

func TestFingerprintFollowsTheWeights(t *testing.T) {
	fingerprint := func(data []byte) string {
		path := filepath.Join(t.TempDir(), "model.gguf")
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		f, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		id, err := f.Fingerprint()
		if err != nil {
			t.Fatal(err)
		}
		return id
	}
	data := reference(t)
	original := fingerprint(data)
	if fingerprint(data) != original {
		t.Error("a copy has another fingerprint")
	}
	h, _ := parse(data)
	data[h.Tensors[1].Offset]++
	if fingerprint(data) == original {
		t.Error("other weights have the same fingerprint")
	}
}

func FuzzReadHeader(f *testing.F) {
	f.Add(reference(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		h, err := parse(data)
		if err != nil {
			return
		}
		for _, tensor := range h.Tensors {
			if tensor.Offset < 0 || tensor.Bytes <= 0 || tensor.Offset+tensor.Bytes > int64(len(data)) {
				t.Fatalf("accepted %+v in %d bytes", tensor, len(data))
			}
		}
	})
}
