package model

import (
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// withScales copies a file as if it were of NVFP4: each matrix is larger by a power of two, which its scale undoes exactly.
func withScales(t *testing.T, path string) string {
	file, _ := describe(t, path)
	header, data := gguf.Header{Metadata: file.Metadata}, []byte{}
	add := func(tensor gguf.Tensor, values []float32) {
		raw := make([]byte, tensor.Type.RowBytes(len(values)))
		check(quant.Quantize(tensor.Type, raw, values))
		header.Tensors, data = append(header.Tensors, tensor), append(data, raw...)
	}
	for i, tensor := range file.Tensors {
		values := make([]float32, tensor.Values())
		check(quant.Dequantize(tensor.Type, values, must(io.ReadAll(io.NewSectionReader(file, tensor.Offset, tensor.Bytes)))))
		name, isWeights := strings.CutSuffix(tensor.Name, ".weight")
		hasScale := slices.ContainsFunc(file.Tensors, func(other gguf.Tensor) bool { return other.Name == name+".scale" })
		if isWeights && len(tensor.Shape) > 1 && !hasScale && !strings.Contains(name, "conv") && !strings.Contains(name, "norm") {
			scales := make([]float32, 1)
			if strings.HasSuffix(name, "_exps") {
				scales = make([]float32, tensor.Shape[2])
			}
			for j := range values {
				matrix := j * len(scales) / len(values)
				scales[matrix] = 1 / float32(int(2)<<((i+matrix)%5))
				values[j] /= scales[matrix]
			}
			add(gguf.Tensor{Name: name + ".scale", Type: gguf.F32, Shape: []int{len(scales)}}, scales)
			add(gguf.Tensor{Name: name + ".input_scale", Type: gguf.F32, Shape: []int{1}}, []float32{3})
		}
		add(tensor, values)
	}
	out := must(os.Create(path + ".scaled"))
	must(must(gguf.NewWriter(out, &header)).Write(data))
	check(out.Close())
	return out.Name()
}

func TestEveryMatrixTakesItsScale(t *testing.T) {
	paths := map[string]string{"fused": fuseQKV(t, familyPath(t, "qwen2"))}
	for _, family := range testmodel.Families() {
		paths[family] = familyPath(t, family)
	}
	for name, path := range paths {
		logits := func(path string) []float32 {
			r := newRig(t, path, 1, unchanged)
			return r.run(r.newSequence().at(randomTokens(5), 0, 5))
		}
		if !slices.Equal(logits(withScales(t, path)), logits(path)) {
			t.Errorf("%s has other logits", name)
		}
	}
}
