package synth

import (
	"bytes"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/kernels"
)

func generate(t *testing.T, m Model) *gguf.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := m.Write(t.Context(), path, progress.Reporter{}); err != nil {
		t.Fatal(err)
	}
	f, err := gguf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

func TestEveryTensorKeepsTheSizeOfItsInput(t *testing.T) {
	m := small(gguf.Q4_K)
	m.DownType = gguf.Q8_0
	f := generate(t, m)
	for _, tensor := range f.Tensors {
		raw, values := make([]byte, tensor.Bytes), make([]float32, tensor.Values())
		if _, err := f.ReadAt(raw, tensor.Offset); err != nil {
			t.Fatal(err)
		}
		if err := quant.Dequantize(tensor.Type, values, raw); err != nil {
			t.Fatal(err)
		}
		var gain float64
		for _, v := range values {
			gain += float64(v*v) / float64(len(values))
		}
		if len(tensor.Shape) > 1 {
			gain *= float64(tensor.Shape[0])
		}
		if !(math.Abs(gain-1) < 0.2) {
			t.Errorf("%s has a gain of %.2f", tensor.Name, gain)
		}
	}
}

func TestRandomBlocksHaveTheSpreadThatIsAskedFor(t *testing.T) {
	const rows, cols, deviation = kernels.TileRows, 8192, 0.02
	for kind := range unscaledSizes {
		var raw bytes.Buffer
		wanted := tensor{Tensor: gguf.Tensor{Type: kind, Bytes: int64(kind.RowBytes(rows * cols))}, spread: spread{0, deviation}}
		if err := newValueSource(1).write(&raw, wanted); err != nil {
			t.Fatal(err)
		}
		format, _ := kernels.FormatOf(uint32(kind))
		matrix := kernels.Matrix{Format: format, Rows: rows, Cols: cols, Data: make([]byte, format.PackedBytes(rows, cols))}
		format.Pack(matrix.Data, raw.Bytes(), rows, cols)
		var mean, square float64
		values := make([]float32, cols)
		for row := range rows {
			matrix.Row(values, row)
			for _, v := range values {
				mean += float64(v) / deviation / (rows * cols)
				square += float64(v*v) / (deviation * deviation) / (rows * cols)
			}
		}
		if !(math.Abs(mean) < 0.03 && math.Abs(square-1) < 0.1) {
			t.Errorf("%v has a mean of %.3f and a mean square of %.3f, in units of the deviation", kind, mean, square)
		}
	}
}

func TestTheSeedDecidesTheWeights(t *testing.T) {
	fingerprint := func(seed uint64) string {
		m := small(gguf.Q8_0)
		m.Hidden, m.FeedForward, m.Seed = 32, 32, seed
		id, err := generate(t, m).Fingerprint()
		if err != nil {
			t.Fatal(err)
		}
		return id
	}
	if first, again, other := fingerprint(1), fingerprint(1), fingerprint(2); first != again || first == other {
		t.Errorf("seeds 1, 1 and 2 gave %s, %s and %s", first, again, other)
	}
}

func TestImpossibleShapesAreRefused(t *testing.T) {
	for want, change := range map[string]func(*Model){
		"from 1 to":       func(m *Model) { m.Heads = 0 },
		"multiple of 256": func(m *Model) { m.FeedForward = 96 },
		"more experts":    func(m *Model) { m.TopK = 5 },
		"vocabulary":      func(m *Model) { m.Vocab = 10 },
	} {
		m := small(gguf.Q4_K)
		change(&m)
		err := m.Write(t.Context(), filepath.Join(t.TempDir(), "m"), progress.Reporter{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// small is testmodel.Small, which imports this package.
func small(kind gguf.Type) Model {
	return Model{
		Layers: 2, Hidden: 256, FeedForward: 256, Heads: 4, KVHeads: 2,
		Experts: 4, TopK: 2, Vocab: 300, Context: 2048, Type: kind,
	}
}
