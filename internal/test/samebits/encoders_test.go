//go:build integration

package samebits

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/internal/picture"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
)

func encoderTrials() map[string]trial {
	trials := map[string]trial{"encoder/bert": text("bert", "q8_0"), "encoder/reranker": text("reranker", "bf16"), "pictures/pixels": pixels}
	for _, name := range testmodel.ImageEncoders() {
		trials["encoder/"+name] = image(name)
	}
	return trials
}

// encode adds the values that work computes with an encoder.
func encode(t *testing.T, d digest, isa kernels.ISA, work func(encoder.Threads) ([]float32, error)) {
	pool, err := encoder.NewPool(string(isa), 1, cpu.Turns{})
	check(t, err)
	defer pool.Close()
	_, err = pool.Run(func() error {
		values, err := work(pool)
		d.add(values)
		return err
	})
	check(t, err)
}

func text(name, quant string) trial {
	return func(t *testing.T, d digest, isa kernels.ISA) {
		model, err := encoder.NewText(open(t, testmodel.GGUF(t, "encoders/"+name, quant)))
		check(t, err)
		check(t, model.Load(t.Context()))
		encode(t, d, isa, func(threads encoder.Threads) ([]float32, error) {
			input := encoder.Input{Tokens: randomTokens(kernels.PagePositions + 3)}
			for i := range input.Tokens {
				input.Tokens[i] %= 64 // within the vocabulary
			}
			results, err := model.Encode(t.Context(), threads, []encoder.Input{input})
			check(t, err)
			return results[0], model.Unload()
		})
	}
}

func image(name string) trial {
	return func(t *testing.T, d digest, isa kernels.ISA) {
		model, err := encoder.NewVision(open(t, testmodel.EncoderFile(t, "mmproj-"+name)))
		check(t, err)
		check(t, model.Load(t.Context()))
		for _, tile := range testmodel.ExpectedOfEncoder(t, name).Tiles {
			encode(t, d, isa, func(threads encoder.Threads) ([]float32, error) {
				return model.Encode(t.Context(), threads, testmodel.Pixels(tile.Width, tile.Height), tile.Width, tile.Height)
			})
		}
		check(t, model.Unload())
	}
}

// pixels decodes the test pictures of package picture, and prepares them as each family does.
func pixels(t *testing.T, d digest, _ kernels.ISA) {
	paths, _ := filepath.Glob("../../picture/testdata/files/*") // the pattern is valid
	if len(paths) == 0 {
		t.Fatal("there are no pictures")
	}
	mean, std := [3]float32{0.48, 0.46, 0.41}, [3]float32{0.27, 0.26, 0.28}
	for i, path := range paths {
		file, err := os.ReadFile(path)
		check(t, err)
		decoded, err := picture.Decode(file)
		check(t, err)
		for _, family := range []picture.Family{picture.Idefics3, picture.Qwen, picture.Gemma4} {
			processor := picture.Processor{
				Family: family, RowSide: 4, TileSide: 16, LongestSide: 20 + i, MinRows: 1 + i, MaxRows: 4 + i, Mean: mean, Std: std,
			}
			layout, err := processor.Layout(decoded.Width, decoded.Height)
			check(t, err)
			rendered, err := layout.Render(decoded)
			check(t, err)
			for tile := range layout.Tiles {
				d.add(rendered.Pixels(tile))
			}
		}
	}
}
