package quant

import (
	"bytes"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/property"
)

func TestAgreesWithThePythonPackage(t *testing.T) {
	f, err := gguf.Open("testdata/reference.gguf")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	raw := func(name string) []byte {
		tensor, ok := f.Tensor(name)
		data := make([]byte, tensor.Bytes)
		if _, err := f.ReadAt(data, tensor.Offset); err != nil || !ok {
			t.Fatalf("no fixture %s (%v): add the type to testdata/generate.py", name, err)
		}
		return data
	}
	floats := func(name string) []float32 {
		data := raw(name)
		values := make([]float32, len(data)/4)
		decodeF32(values, data)
		return values
	}
	encoded, _ := f.Metadata.Texts("encoded")
	for _, kind := range types() {
		name := kind.String()
		want := floats(name + ".decoded")
		got := make([]float32, len(want))
		if err := Dequantize(kind, got, raw(name+".noise")); err != nil {
			t.Fatal(err)
		}
		if slices.Compare(got, want) != 0 { // which takes NaN for equal to NaN
			t.Errorf("%v decodes to other values", kind)
		}
		if slices.Contains(encoded, name) && !bytes.Equal(encode(t, kind, floats("values")), raw(name+".encoded")) {
			t.Errorf("%v encodes to other bytes", kind)
		}
	}
}

func encode(t rapid.TB, kind gguf.Type, values []float32) []byte {
	data := make([]byte, kind.RowBytes(len(values)))
	if err := Quantize(kind, data, values); err != nil {
		t.Fatalf("%v", err)
	}
	return data
}

// roundTripError returns the root mean square of what encoding loses.
func roundTripError(t rapid.TB, kind gguf.Type, values []float32) float64 {
	back := make([]float32, len(values))
	if err := Dequantize(kind, back, encode(t, kind, values)); err != nil {
		t.Fatalf("%v", err)
	}
	var sum float64
	for i, v := range values {
		sum += math.Pow(float64(v-back[i]), 2)
	}
	return math.Sqrt(sum / float64(len(values)))
}

func normal(n int) []float32 {
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

func TestKQuantsLoseNoMoreThanGGMLs(t *testing.T) {
	// What ggml_quantize_chunk loses on standard normal values.
	for kind, limit := range map[gguf.Type]float64{gguf.Q4_K: 0.0714, gguf.Q6_K: 0.0178} {
		if got := roundTripError(t, kind, normal(1<<16)); got > limit {
			t.Errorf("%v loses %.5f, and ggml %.5f", kind, got, limit)
		}
	}
}

func TestAnyBlockSurvives(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		// A short pattern, repeated, also gives constant, one-sided and all-zero groups.
		pattern := rapid.SliceOfN(rapid.Float32Range(-100, 100), 1, 256).Draw(t, "pattern")
		values := slices.Repeat(pattern, 256)[:256]
		for _, kind := range types() {
			limit := float64(abs(extreme(values))) / 8
			if kind == gguf.MXFP4 {
				limit *= 2 // its scale is a power of two, so the largest value can lose a quarter
			}
			const resolution = 128 * 0x1p-24 // the largest level times the smallest f16
			if got := roundTripError(t, kind, values); !(got <= limit+resolution) {
				t.Fatalf("%v loses %g", kind, got)
			}
		}
	})
}

func TestKQuantsKeepTinyValues(t *testing.T) {
	// Their units, about a 1,000th or a 4,000th of them, lie around the smallest f16.
	for _, v := range []float32{2e-5, -2e-5, 0.00011444092, 3.6e-4} {
		for _, kind := range []gguf.Type{gguf.Q4_K, gguf.Q6_K} {
			if got := roundTripError(t, kind, slices.Repeat([]float32{v}, 256)); got > float64(abs(v))/20 {
				t.Errorf("%v loses %g of %g", kind, got, v)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	if err := Dequantize(13, nil, nil); err == nil || !strings.Contains(err.Error(), "Q5_K") {
		t.Errorf("an unsupported type: %v", err)
	}
	if Quantize(gguf.Q8_0, make([]byte, 34), make([]float32, 33)) == nil || Dequantize(gguf.F16, make([]float32, 2), nil) == nil {
		t.Error("sizes that do not match were accepted")
	}
}

func BenchmarkQuantize(b *testing.B) {
	values := normal(1 << 16)
	for _, kind := range types() {
		b.Run(kind.String(), func(b *testing.B) {
			for b.Loop() {
				encode(b, kind, values)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(values)), "ns/value")
		})
	}
}

func types() []gguf.Type { return slices.Sorted(maps.Keys(codecs)) }
