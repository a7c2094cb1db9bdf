package encoder

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/kernels"
)

const (
	// MaxPatches is the most that one tile has. With patches of 16 pixels, it is 4096 by 4096 pixels.
	MaxPatches = 1 << 16

	channels = 3
	maxPatch = 64
	maxMerge = 8
)

// Preprocessing is what an mmproj file says about the pixels that its encoder takes. Sizes are in pixels.
type Preprocessing struct {
	Kind  string // checkpoint.Idefics3, Qwen3VL or Gemma4V
	Patch int    // the side of a patch
	Merge int    // so many patches in each direction become one row for the language model

	TileSide    int // of every tile; 0 if a tile may have any multiples of Patch * Merge
	LongestSide int // of a picture before it is cut into tiles; 0 if the file does not say, as are the next two
	MinPixels   int
	MaxPixels   int

	Mean, Std [channels]float32 // a normalized value is (one from 0 to 1 - Mean) / Std
}

// Vision turns a tile of a picture into rows for a language model.
type Vision struct {
	encoder
	Preprocessing

	outCols     int
	patches     []*linear // whose results are summed
	centers     bool      // it takes pixels from 0 to 1, and moves them to between -1 and 1
	mostPatches int       // along a side
	ropeTheta   float64   // 0 if there is no rotation
	ropeLayout  ropeLayout

	// place adds the position of the patch at a column and row to x.
	place func(core *kernels.Core, x []float32, at, of point)
	// merge joins the first rows of x into dst, and returns the part that it filled.
	merge     func(core *kernels.Core, dst []float32, x grid) []float32
	projector []product // applied in order; they have no out
}

// point is a place or a size, in patches.
type point struct{ x, y int }

// NewVision checks the header of an mmproj file, and reads no weights.
func NewVision(file *gguf.File) (*Vision, error) {
	kind := checkpoint.ProjectorKind(file.Metadata)
	spec, ok := map[string]func(*Vision, *weights){
		checkpoint.Idefics3: (*Vision).idefics3, checkpoint.Qwen3VL: (*Vision).qwen3VL, checkpoint.Gemma4V: (*Vision).gemma4,
	}[kind]
	if !ok {
		return nil, fmt.Errorf("%s: the image encoder %.40q is not supported; use the mmproj file of SmolVLM, Qwen3.5, Qwen3.6 or Gemma 4",
			file.Path, kind)
	}
	w := newWeights(file, "clip.vision.")
	v := &Vision{encoder: encoder{transformer: newTransformer(w), weights: w}, outCols: w.size("projection_dim", 0, maxWidth)}
	v.Kind, v.Patch, v.activation, v.mostPatches = kind, w.size("patch_size", 0, maxPatch), tanhGELU, MaxPatches
	v.readPreprocessing(w)
	v.widest = max(v.widest, v.outCols, channels*v.Patch*v.Patch)
	v.addPatches(w, "v.patch_embd.weight")
	if w.has("v.patch_embd.bias") {
		v.patches[0].bias = w.vector("v.patch_embd.bias", v.hidden)
	}
	spec(v, w)
	if v.outCols%vectorValues != 0 || v.ropeTheta != 0 && v.headSize%vectorValues != 0 {
		w.fail("projection_dim and the size of a head must be multiples of %d", vectorValues)
	}
	isVision := func(name string) bool { // the file may have an audio encoder too
		return strings.HasPrefix(name, "v.") || strings.HasPrefix(name, "mm.") && !strings.HasPrefix(name, "mm.a.")
	}
	if err := w.finish(isVision); err != nil {
		return nil, err
	}
	return v, nil
}

func (v *Vision) readPreprocessing(w *weights) {
	m := w.file.Metadata
	v.LongestSide, _ = m.Int(w.prefix + "preproc_image_size")
	v.MinPixels, _ = m.Int(w.prefix + "image_min_pixels")
	v.MaxPixels, _ = m.Int(w.prefix + "image_max_pixels")
	mean, _ := m.Floats(w.prefix + "image_mean")
	std, _ := m.Floats(w.prefix + "image_std")
	if len(mean) < channels || len(std) < channels || !(slices.Min(std) > 0) {
		w.fail("image_mean or image_std is missing or wrong")
		return
	}
	for i := range channels {
		v.Mean[i], v.Std[i] = float32(mean[i]), float32(std[i])
	}
}

func (v *Vision) addPatches(w *weights, name string) {
	v.patches = append(v.patches, w.matrix(name, 0, v.hidden, v.Patch, v.Patch, channels, v.hidden))
}

// Dimensions is the length of a row for the language model.
func (v *Vision) Dimensions() int { return v.outCols }

// Rows is how many rows Encode makes of a tile.
func (v *Vision) Rows(width, height int) int {
	side := v.Patch * v.Merge
	return (width / side) * (height / side)
}

// ScratchBytes is the memory that Encode takes for a tile of so many pixels, besides its result. The most that it has taken
// is kept until FreeScratch or Unload.
func (v *Vision) ScratchBytes(pixels int) int64 {
	return v.scratchBytes(max(1, pixels/(v.Patch*v.Patch)))
}

// Check tells why Encode would refuse a tile of this size, with [ErrInput].
func (v *Vision) Check(width, height int) error {
	side, size := v.Patch*v.Merge, point{width / v.Patch, height / v.Patch}
	switch {
	case width < 1 || height < 1 || width%side != 0 || height%side != 0:
		return fmt.Errorf("%w: a tile is %d by %d pixels, and its sides must be multiples of %d", ErrInput, width, height, side)
	case v.TileSide > 0 && (width != v.TileSide || height != v.TileSide):
		return fmt.Errorf("%w: a tile is %d by %d pixels, and its sides must be %d", ErrInput, width, height, v.TileSide)
	case max(size.x, size.y) > v.mostPatches || size.x > MaxPatches/size.y:
		return fmt.Errorf("%w: a tile has %d by %d patches, and the most is %d on a side and %d in all",
			ErrInput, size.x, size.y, v.mostPatches, MaxPatches)
	}
	return nil
}

// Encode takes a tile's normalized pixels: line by line, with red, green and blue for each pixel. It returns the rows for
// the language model one after the other, also line by line.
func (v *Vision) Encode(ctx context.Context, threads Threads, pixels []float32, width, height int) ([]float32, error) {
	if err := v.Check(width, height); err != nil {
		return nil, err
	}
	if len(pixels) != channels*width*height {
		return nil, fmt.Errorf("%w: a tile of %d by %d pixels has %d values", ErrInput, width, height, len(pixels))
	}
	size := point{width / v.Patch, height / v.Patch}
	p, err := v.newPass(ctx, threads, size.x*size.y)
	if err != nil {
		return nil, err
	}
	if v.ropeTheta != 0 {
		p.rotate = v.rotation(size)
	}
	v.embed(p, pixels, size)
	p.forward()
	result := v.project(p)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := checkFinite(result); err != nil {
		return nil, err
	}
	return result, nil
}

// patchAt returns the patch of a row of x. Patches that are merged have neighbouring rows.
func (v *Vision) patchAt(row int, size point) point {
	block, within, across := row/(v.Merge*v.Merge), row%(v.Merge*v.Merge), size.x/v.Merge
	return point{block%across*v.Merge + within%v.Merge, block/across*v.Merge + within/v.Merge}
}

// embed fills x.
func (v *Vision) embed(p *pass, pixels []float32, size point) {
	var products []product
	for i, weights := range v.patches {
		products = append(products, product{out: []grid{p.a, p.b}[i], weights: weights})
	}
	for first, rows := range chunks(p.rows) {
		p.project(rows, func(_ *kernels.Core, row int) []float32 {
			return v.cut(p.up.row(row), pixels, v.patchAt(first+row, size), size)
		}, products...)
		p.eachRow(rows, func(core *kernels.Core, row int) {
			x := p.x.row(first + row)
			clear(x)
			for _, product := range products {
				core.AddScaled(x, product.out.row(row), 1)
			}
			v.place(core, x, v.patchAt(first+row, size), size)
		})
	}
}

// cut copies a patch to dst, one colour after the other.
func (v *Vision) cut(dst, pixels []float32, at, size point) []float32 {
	side := v.Patch
	for y := range side {
		line := pixels[((at.y*side+y)*size.x+at.x)*side*channels:][:side*channels]
		for i, value := range line {
			if v.centers {
				value = 2 * (value - 0.5)
			}
			dst[(i%channels*side+y)*side+i/channels] = value
		}
	}
	return dst[:channels*side*side]
}

// project returns the rows for the language model. Merged rows may be wider than any in a layer, so fewer go at once.
func (v *Vision) project(p *pass) []float32 {
	merged := v.Merge * v.Merge
	cols := max(v.widest, v.projector[0].weights.Cols)
	wide := grid{p.up.data, cols, paddedBytes(cols) / 4}
	rows, step := p.rows/merged, len(wide.data)/wide.stride
	result := make([]float32, rows*v.outCols)
	for first := 0; first < rows; first += step {
		count := min(step, rows-first)
		in := func(core *kernels.Core, row int) []float32 {
			return v.merge(core, wide.row(row), p.x.from((first+row)*merged))
		}
		for _, product := range v.projector {
			product.out = wide
			p.project(count, in, product)
			in = wide.source
		}
		for row := range count {
			copy(result[(first+row)*v.outCols:][:v.outCols], wide.row(row))
		}
	}
	return result
}
