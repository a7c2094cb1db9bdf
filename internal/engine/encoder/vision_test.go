package encoder

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
)

var tinyVisions = testmodel.ImageEncoders()

func tinyVision(t *testing.T, name string) *gguf.File {
	return open(t, testmodel.EncoderFile(t, "mmproj-"+name))
}

// worstDistance compares an encoder's rows with transformers' on all of a reference's tiles.
func worstDistance(t *testing.T, v *Vision, name string) (worst float64) {
	threads := newThreads(t, fastest(), 2)
	for _, c := range testmodel.ExpectedOfEncoder(t, name).Tiles {
		rows := must(v.Encode(t.Context(), threads, testmodel.Pixels(c.Width, c.Height), c.Width, c.Height))
		if len(rows) != v.Rows(c.Width, c.Height)*v.Dimensions() {
			t.Fatalf("%s: got %d values for %d by %d pixels", name, len(rows), c.Width, c.Height)
		}
		worst = max(worst, distance(rows[len(rows)-len(c.LastRows):], c.LastRows))
	}
	return worst
}

func TestRowsEqualThoseOfTransformers(t *testing.T) {
	for _, name := range tinyVisions {
		if d := worstDistance(t, loadVision(t, tinyVision(t, name)), name); !(d < tolerance) {
			t.Errorf("%s: off by %g", name, d)
		}
	}
}

func TestOurConversionOfSmolVLMEqualsTransformers(t *testing.T) {
	model := open(t, testmodel.GGUF(t, "encoders/idefics3", "bf16"))
	v := loadVision(t, open(t, must(checkpoint.Projector(model))))
	if d := worstDistance(t, v, "idefics3"); !(d < tolerance) {
		t.Errorf("off by %g", d)
	}
	want := Preprocessing{
		Kind: checkpoint.Idefics3, Patch: 4, Merge: 3, TileSide: 24, LongestSide: 96,
		Mean: [3]float32{0.5, 0.5, 0.5}, Std: [3]float32{0.25, 0.25, 0.25},
	}
	if v.Preprocessing != want {
		t.Errorf("got %+v", v.Preprocessing)
	}
}

func TestTheFirstFilesOfSmolVLMHaveUpAndDownSwapped(t *testing.T) {
	file := tinyVision(t, "idefics3")
	for i, tensor := range file.Tensors {
		file.Tensors[i].Name = strings.NewReplacer("ffn_up", "ffn_down", "ffn_down", "ffn_up").Replace(tensor.Name)
	}
	if d := worstDistance(t, loadVision(t, file), "idefics3"); !(d < tolerance) {
		t.Errorf("off by %g", d)
	}
}

// Each feature must move the rows far enough for the comparison with transformers to notice its loss.
func TestEachFeatureOfVisionCounts(t *testing.T) {
	inLayers := func(change func(*layer)) func(*Vision) {
		return func(v *Vision) {
			for i := range v.layers {
				change(&v.layers[i])
			}
		}
	}
	noPositions := func(v *Vision) { v.place = func(*kernels.Core, []float32, point, point) {} }
	for name, features := range map[string]map[string]func(*Vision){
		"idefics3": {"positions": noPositions, "the patches' bias": func(v *Vision) { v.patches[0].bias = nil }},
		"qwen3_5": {
			"positions":              noPositions,
			"the second frame":       func(v *Vision) { v.patches = v.patches[:1] },
			"rotation":               func(v *Vision) { v.ropeTheta = 0 },
			"its base":               func(v *Vision) { v.ropeTheta = 100 },
			"its layout":             func(v *Vision) { v.ropeLayout = halfHeads },
			"the values' bias":       inLayers(func(l *layer) { l.value.firstBias = 0 }),
			"the merger's GELU":      func(v *Vision) { v.projector[0].then = nil },
			"the unpadded head size": func(v *Vision) { v.scoreScale = float32(1 / math.Sqrt(float64(v.dims().Key))) },
		},
		"gemma4": {
			"positions":           noPositions,
			"centred pixels":      func(v *Vision) { v.centers = false },
			"the rotation's base": func(v *Vision) { v.ropeTheta = 10000 },
			"its layout":          func(v *Vision) { v.ropeLayout = wholeHead },
			"unscaled scores":     func(v *Vision) { v.scoreScale = 0.2 },
			"the query norm":      inLayers(func(l *layer) { l.queryNorm = nil }),
			"the key norm":        inLayers(func(l *layer) { l.keyNorm = nil }),
			"the value norm":      inLayers(func(l *layer) { l.valueNorm = nil }),
			"attention's norm":    inLayers(func(l *layer) { l.attention.result = nil }),
			"the network's norm":  inLayers(func(l *layer) { l.network.result = nil }),
			"the gate":            inLayers(func(l *layer) { l.gate = nil }),
		},
		"gemma4_clamped": {
			"input bounds":               inLayers(func(l *layer) { l.down.input = nil }),
			"output bounds":              inLayers(func(l *layer) { l.gate.output = nil }),
			"each matrix's input bounds": inLayers(func(l *layer) { l.value.input = l.query.input }),
		},
	} {
		file := tinyVision(t, name)
		for feature, remove := range features {
			v := loadVision(t, file)
			remove(v)
			if d := worstDistance(t, v, name); d < 2*tolerance {
				t.Errorf("%s: without %s, off by only %g", name, feature, d)
			}
		}
	}
	file := tinyVision(t, "gemma4")
	file.Tensors = slices.DeleteFunc(file.Tensors, func(t gguf.Tensor) bool { return strings.HasPrefix(t.Name, "v.std_") })
	if d := worstDistance(t, loadVision(t, file), "gemma4"); d < 2*tolerance {
		t.Errorf("without standardizing, off by only %g", d)
	}
}

func TestATileHasTheSameBitsOnAnyThreads(t *testing.T) {
	for name, side := range map[string]int{"idefics3": 24, "qwen3_5": 120, "gemma4_clamped": 120} {
		v, pixels := loadVision(t, tinyVision(t, name)), testmodel.Pixels(side, side)
		want := must(v.Encode(t.Context(), newThreads(t, fastest(), 1), pixels, side, side))
		if got := must(v.Encode(t.Context(), newThreads(t, fastest(), 5), pixels, side, side)); !slices.Equal(got, want) {
			t.Errorf("%s differs", name)
		}
		if got := int64(len(v.scratch.mapping)); got != v.ScratchBytes(side*side) {
			t.Errorf("%s: took %d bytes of scratch, and announced %d", name, got, v.ScratchBytes(side*side))
		}
	}
}

func TestBadTilesAreRefused(t *testing.T) {
	threads := newThreads(t, fastest(), 1)
	for _, c := range []struct {
		name          string
		width, height int
		want          string
	}{
		{"qwen3_5", 0, 8, "multiples of 8"}, {"qwen3_5", 8, 12, "multiples of 8"}, {"qwen3_5", 1 << 11, 1 << 11, "65536 in all"},
		{"qwen3_5", 8, 8, "has 0 values"}, {"idefics3", 12, 24, "must be 24"}, {"gemma4", 132, 12, "32 on a side"},
	} {
		_, err := loadVision(t, tinyVision(t, c.name)).Encode(t.Context(), threads, nil, c.width, c.height)
		if !errors.Is(err, ErrInput) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}

func TestOnlyTheTensorsOfAudioAreIgnored(t *testing.T) {
	for name, isIgnored := range map[string]bool{
		"a.blk.0.attn_q.weight": true, "mm.a.input_projection.weight": true, "v.deepstack.0.fc1.weight": false,
	} {
		file := tinyVision(t, "gemma4")
		file.Tensors = append(file.Tensors, gguf.Tensor{Name: name})
		if _, err := NewVision(file); (err == nil) != isIgnored {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// Whatever number a setting has, the file is refused or it runs.
func TestNoSettingOfAnMmprojCrashes(t *testing.T) {
	threads := newThreads(t, fastest(), 1)
	for _, name := range tinyVisions {
		file, refused := tinyVision(t, name), 0
		for key, original := range maps.Clone(file.Metadata) {
			for _, value := range []any{nil, -1, 0, 1, 2, 3, 6, 8, 12, 26, 48, 1 << 16, 1 << 40} {
				file.Metadata[key] = value
				v, err := NewVision(file)
				if err != nil {
					refused++
					continue
				}
				load(t, &v.encoder)
				side := max(v.TileSide, v.Patch*v.Merge)
				if _, err := v.Encode(t.Context(), threads, testmodel.Pixels(side, side), side, side); err != nil && !errors.Is(err, ErrInput) {
					t.Errorf("%s with %s %v: %v", name, key, value, err)
				}
			}
			file.Metadata[key] = original
		}
		if refused == 0 {
			t.Errorf("%s: nothing was refused", name)
		}
	}
}
