package testmodel

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// OlderQwen3Next returns the tiny Qwen3-Next as llama.cpp's converter first wrote that family. The tensor ssm_in stands for
// attn_qkv and attn_gate, and has the checkpoint's order: for each key head its query, its key, its values and their gates.
func OlderQwen3Next(t testing.TB) (path string) {
	t.Helper()
	source, _, _ := Family(t, "qwen3next")
	data, err := os.ReadFile(source)
	must(t, err)
	file, err := gguf.Open(source)
	must(t, err)
	defer file.Close()
	keyHeads, _ := file.Metadata.Int("qwen3next.ssm.group_count")
	header := gguf.Header{Metadata: file.Metadata}
	for _, tensor := range file.Tensors {
		if layer, ok := strings.CutSuffix(tensor.Name, "attn_gate.weight"); ok {
			mixed, _ := file.Tensor(layer + "attn_qkv.weight")
			qkv, gates := data[mixed.Offset:][:mixed.Bytes], data[tensor.Offset:][:tensor.Bytes]
			keyBytes := (len(qkv) - len(gates)) / 2
			tensor.Name, tensor.Offset, tensor.Bytes = layer+"ssm_in.weight", int64(len(data)), tensor.Bytes+mixed.Bytes
			tensor.Shape = []int{tensor.Shape[0], tensor.Shape[1] + mixed.Shape[1]}
			for head := range keyHeads {
				for _, all := range [][]byte{qkv[:keyBytes], qkv[keyBytes : 2*keyBytes], qkv[2*keyBytes:], gates} {
					data = append(data, all[head*len(all)/keyHeads:][:len(all)/keyHeads]...)
				}
			}
		}
		header.Tensors = append(header.Tensors, tensor)
	}
	header.Tensors = slices.DeleteFunc(header.Tensors, func(t gguf.Tensor) bool { return strings.Contains(t.Name, "attn_qkv") })
	path = filepath.Join(t.TempDir(), "older.gguf")
	writeGGUF(t, path, header, bytes.NewReader(data))
	return path
}
