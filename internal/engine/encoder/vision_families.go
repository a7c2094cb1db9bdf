package encoder

import (
	"fmt"
	"math"

	"github.com/sluice/sluice/kernels"
)

// maxTileSide limits the side that a file names for its tiles, in pixels.
const maxTileSide = 1 << 12

// idefics3 is SmolVLM's: SigLIP on square tiles, and one matrix on the merged patches.
func (v *Vision) idefics3(w *weights) {
	v.Merge, v.TileSide = w.size("projector.scale_factor", 2, maxMerge), w.size("image_size", 0, maxTileSide)
	side := v.TileSide / v.Patch
	positions := w.vector("v.position_embd.weight", v.hidden, side*side)
	v.place = func(core *kernels.Core, x []float32, at, _ point) { addRow(core, x, positions, at.y*side+at.x, 1) }
	v.siglipLayers(w)
	v.projector = []product{{weights: w.linear("mm.model.fc", v.Merge*v.Merge*v.hidden, v.outCols)}}
}

// qwen3VL is that of Qwen3.5 and 3.6: SigLIP with rotation, a table of positions that is stretched over the tile, and
// a small network on the merged patches.
func (v *Vision) qwen3VL(w *weights) {
	v.Merge, v.ropeTheta, v.ropeLayout = w.size("spatial_merge_size", 2, maxMerge), 10000, wholeHead
	v.addPatches(w, "v.patch_embd.weight.1") // a picture counts as two equal frames
	side := int(math.Sqrt(float64(w.dimension("v.position_embd.weight", 1))))
	positions := w.vector("v.position_embd.weight", v.hidden, side*side)
	v.place = func(core *kernels.Core, x []float32, at, of point) {
		for _, row := range neighbours(at.y, of.y, side) {
			for _, col := range neighbours(at.x, of.x, side) {
				addRow(core, x, positions, row.index*side+col.index, row.weight*col.weight)
			}
		}
	}
	v.siglipLayers(w)
	merged := v.Merge * v.Merge * v.hidden
	v.projector = []product{{weights: w.linear("mm.0", merged, merged), then: erfGELU}, {weights: w.linear("mm.2", merged, v.outCols)}}
}

// gemma4 has layers like those of its language model, and merges patches by their mean.
func (v *Vision) gemma4(w *weights) {
	hidden := v.hidden
	v.Merge, v.ropeTheta, v.ropeLayout = w.size("projector.scale_factor", 3, maxMerge), 100, halfHeads
	v.centers, v.scoreScale, v.mostPatches = true, 1, w.dimension("v.position_embd.weight", 1)
	positions := w.vector("v.position_embd.weight", hidden, v.mostPatches, 2)
	v.place = func(core *kernels.Core, x []float32, at, _ point) {
		addRow(core, x, positions, at.x, 1)
		addRow(core, x, positions, v.mostPatches+at.y, 1)
	}
	plain := &norm{weights: v.ones}
	for i := range v.layers {
		l, prefix := &v.layers[i], fmt.Sprintf("v.blk.%d.", i)
		l.attention = norms{before: w.rmsNorm(prefix+"ln1", hidden), result: w.rmsNorm(prefix+"attn_post_norm", hidden)}
		l.network = norms{before: w.rmsNorm(prefix+"ln2", hidden), result: w.rmsNorm(prefix+"ffn_post_norm", hidden)}
		l.query, l.key, l.value = v.projections(w, prefix)
		l.queryNorm, l.keyNorm, l.valueNorm = w.rmsNorm(prefix+"attn_q_norm", v.headSize), w.rmsNorm(prefix+"attn_k_norm", v.headSize), plain
		l.output, l.down = w.linear(prefix+"attn_out", hidden, hidden), w.linear(prefix+"ffn_down", v.inner, hidden)
		l.gate, l.up = w.linear(prefix+"ffn_gate", hidden, v.inner), w.linear(prefix+"ffn_up", hidden, v.inner)
	}
	var mean, scale *vector
	if w.has("v.std_bias") {
		mean, scale = w.vector("v.std_bias", hidden), w.vector("v.std_scale", hidden)
	}
	v.merge = func(core *kernels.Core, dst []float32, x grid) []float32 {
		dst = dst[:hidden]
		clear(dst)
		for i := range v.Merge * v.Merge {
			core.AddScaled(dst, x.row(i), float32(math.Sqrt(float64(hidden)))/float32(v.Merge*v.Merge))
		}
		if mean != nil {
			core.AddScaled(dst, mean.values, -1)
			core.Multiply(dst, scale.values)
		}
		return v.normalize(core, plain, dst, dst)
	}
	v.projector = []product{{weights: w.linear("mm.input_projection", hidden, v.outCols)}}
}

// siglipLayers sets layers with a layer norm before each half, and merges patches by putting their norms side by side.
func (v *Vision) siglipLayers(w *weights) {
	hidden := v.hidden
	for i := range v.layers {
		l, prefix := &v.layers[i], fmt.Sprintf("v.blk.%d.", i)
		l.attention.before, l.network.before = w.layerNorm(prefix+"ln1", hidden), w.layerNorm(prefix+"ln2", hidden)
		l.query, l.key, l.value = v.projections(w, prefix)
		up, down := prefix+"ffn_up", prefix+"ffn_down"
		if w.dimension(up+".weight", 0) != hidden { // the first published files of SmolVLM have the names swapped
			up, down = down, up
		}
		l.output, l.up, l.down = w.linear(prefix+"attn_out", hidden, hidden), w.linear(up, hidden, v.inner), w.linear(down, v.inner, hidden)
	}
	last := w.layerNorm("v.post_ln", hidden)
	v.merge = func(core *kernels.Core, dst []float32, x grid) []float32 {
		for i := range v.Merge * v.Merge {
			v.normalize(core, last, dst[i*hidden:], x.row(i))
		}
		return dst[:v.Merge*v.Merge*hidden]
	}
}
