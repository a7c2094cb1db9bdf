package model

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// addScales makes a file look like one of NVFP4: each matrix is larger by a power of two, which its scale undoes exactly.
func (c *fileCopy) addScales() {
	noMatrix := regexp.MustCompile(`conv(1d.*)?$|norm|_(ape|clip|query|rel_bias|tid2eid)$`)
	for i, tensor := range c.Tensors {
		name, isWeights := strings.CutSuffix(tensor.Name, ".weight")
		_, hasScale := c.data[name+".scale"]
		if !isWeights || len(tensor.Shape) == 1 || hasScale || noMatrix.MatchString(name) {
			continue
		}
		scales := make([]float32, 1)
		if strings.HasSuffix(name, "_exps") {
			scales = make([]float32, tensor.Shape[2])
		}
		values, _ := c.floats(tensor.Name)
		for j := range values {
			matrix := j * len(scales) / len(values)
			scales[matrix] = 1 / float32(int(2)<<((i+matrix)%5))
			values[j] /= scales[matrix]
		}
		c.data[tensor.Name] = encode(tensor.Type, values)
		c.add(name+".scale", gguf.F32, scales, len(scales))
		c.add(name+".input_scale", gguf.F32, []float32{3}, 1)
	}
}

func TestEveryMatrixTakesItsScale(t *testing.T) {
	paths := map[string]string{"fused": changedCopy(t, familyPath(t, "qwen2"), (*fileCopy).fuseQKV)}
	for _, family := range testmodel.Families() {
		paths[family] = familyPath(t, family)
	}
	for name, path := range paths {
		logits := func(path string) []float32 {
			r := newRig(t, path, 1, unchanged)
			return r.run(r.newSequence().at(randomTokens(5), 0, 5))
		}
		if !slices.Equal(logits(changedCopy(t, path, (*fileCopy).addScales)), logits(path)) {
			t.Errorf("%s has other logits", name)
		}
	}
}
