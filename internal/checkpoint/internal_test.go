package checkpoint

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

func TestQ4KMGivesMoreBitsToTheLayersThatLlamaQuantizeDoes(t *testing.T) {
	r, _ := recipeNamed("q4_k_m")
	var got []int
	for layer := range 24 {
		if r.typeOf(mapping{role: sensitiveMatrix, shape: []int{512}, layer: layer}, gguf.BF16, 24) == gguf.Q6_K {
			got = append(got, layer)
		}
	}
	if want := []int{0, 1, 2, 5, 8, 11, 14, 17, 20, 21, 22, 23}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func FuzzSafetensors(f *testing.F) {
	header := `{"__metadata__":{"a":"b"},"w":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]}}`
	f.Add(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+"0123456789ab"...))
	f.Fuzz(func(t *testing.T, data []byte) {
		tensors, _ := readSafetensors(bytes.NewReader(data), int64(len(data)))
		for name, tensor := range tensors {
			size := tensor.kind.RowBytes(gguf.Tensor{Shape: tensor.shape}.Values())
			if tensor.isFloat && (size < 0 || int(tensor.offset)+size > len(data)) {
				t.Fatalf("accepted %s, %+v, in %d bytes", name, tensor, len(data))
			}
		}
	})
}

// FuzzSettings gives every JSON file of a checkpoint the same text, which holds keys of them all.
func FuzzSettings(f *testing.F) {
	f.Add([]byte(`{"model_type":"llama","vocab_size":3,"num_hidden_layers":1,"hidden_size":2,"intermediate_size":2,
		"num_attention_heads":1,"eos_token_id":[1],"eos_token":{"content":"a"},"chat_template":"x",
		"pre_tokenizer":{"type":"ByteLevel"},"model":{"type":"BPE","vocab":{"a":0},"merges":[["a","a"]]}}`))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, name := range []string{configFile, tokenizerFile, tokenizerConfigFile, generationFile} {
			if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if _, m, err := describe(dir); err == nil {
			if _, err := gguf.NewWriter(&bytes.Buffer{}, &gguf.Header{Metadata: m}); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func FuzzPiecesModel(f *testing.F) {
	f.Add([]byte("\x0a\x0a\x0a\x01a\x15\x00\x00\x80\xbf\x18\x01\x12\x05\x18\x02\x98\x02\x01\x1a\x02\x20\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		v := &vocabulary{tokens: make([]string, 4), kinds: make([]int32, 4)}
		if _, err := v.readPiecesModel(data, make([]float32, 4)); err == nil && v.kinds[0] == 0 {
			t.Fatal("accepted a model without pieces")
		}
	})
}
