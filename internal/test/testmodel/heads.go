package testmodel

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// Heads lists the tiny models with a prediction head of random weights, which testdata/heads.py made. For these, [Family] returns
// the logits of llama.cpp's head: see testdata/heads.c.
func Heads() []string {
	return []string{"qwen3_5_head", "qwen3_5_moe_head", "glm4moe_head", "deepseek2_head", "qwen4exp_head", "deepseek4_long_head", "glm5-next_head"}
}

// CountingCycle is the number of tokens through which a counting model goes.
const CountingCycle = 64

// Reads says from which of its two inputs a counting model's prediction head gets its answer.
type Reads int

const (
	ReadsToken Reads = iota
	ReadsHidden
)

// Counting returns one of [Heads] with a single residual stream, changed so that the likeliest token after t is (t + 1) % CountingCycle, and so that the head
// predicts just that. The layers keep their weights, so all logits still depend on the whole sequence.
func Counting(t testing.TB, name string, reads Reads) (path string) {
	t.Helper()
	source, _, _ := Family(t, name)
	file, err := gguf.Open(source)
	must(t, err)
	defer file.Close()
	data, err := os.ReadFile(source)
	must(t, err)
	header := gguf.Header{Metadata: file.Metadata, Tensors: slices.Clone(file.Tensors)}

	const hidden, loud = CountingCycle, 30 // a loud value outweighs all that the layers add
	set := func(name string, value func(row, col int) float32, shape ...int) {
		tensor := gguf.Tensor{Name: name + ".weight", Shape: shape, Offset: int64(len(data))}
		for i := range tensor.Values() {
			data, err = binary.Append(data, binary.LittleEndian, value(i/shape[0], i%shape[0]))
			must(t, err)
		}
		tensor.Bytes = int64(len(data)) - tensor.Offset
		header.Tensors = slices.DeleteFunc(header.Tensors, func(old gguf.Tensor) bool { return old.Name == tensor.Name })
		header.Tensors = append(header.Tensors, tensor)
	}
	when := func(holds bool, value float32) float32 { return map[bool]float32{true: value}[holds] }
	embedding, _ := file.Tensor("token_embd.weight")
	set("token_embd", func(token, i int) float32 { return when(i == token%hidden, loud) }, embedding.Shape...)
	set("output", func(token, i int) float32 { return when(token == (i+1)%hidden, 1) }, embedding.Shape...)

	architecture, _ := file.Metadata.Text("general.architecture")
	blocks, _ := file.Metadata.Int(architecture + ".block_count")
	head := fmt.Sprintf("blk.%d.nextn.", blocks-1)
	for _, norm := range []string{"output_norm", head + "enorm", head + "hnorm", head + "shared_head_norm"} {
		set(norm, func(int, int) float32 { return 1 }, hidden)
	}
	set(head+"eh_proj", func(i, input int) float32 {
		if reads == ReadsToken {
			return when(input == i, loud)
		}
		return when(input >= hidden && (input+1)%hidden == i, loud)
	}, 2*hidden, hidden)

	path = filepath.Join(t.TempDir(), "counting.gguf")
	writeGGUF(t, path, header, bytes.NewReader(data))
	return path
}
