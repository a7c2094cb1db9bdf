package model

import "strings"

// NVFP4 and F8 weights have too small a range by themselves. So beside a matrix NAME.weight, a file may have NAME.scale: a factor
// on its products, or one for each expert.

// unneededScales are for hardware that rounds activations or KV to 4 or 8 bits with a fixed scale. Sluice finds its own.
func unneededScales() []string { return []string{".input_scale", ".k_scale", ".v_scale"} }

// scaleOf returns the factors of a tensor with so many matrices, or nil if the file has none. name is that of its weights.
func (b *binder) scaleOf(name string, count int) *numbers {
	name = strings.TrimSuffix(strings.TrimPrefix(name, b.prefix), ".weight")
	for _, suffix := range unneededScales() {
		delete(b.unused, b.prefix+name+suffix)
	}
	if !b.has(name + ".scale") {
		return nil
	}
	return b.numbers(name+".scale", count)
}

// expertScales returns those of gate, up and down.
func (b *binder) expertScales() (scales [3]*numbers) {
	names := []string{"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"}
	if b.has("ffn_gate_up_exps.weight") {
		names[0], names[1] = "ffn_gate_up_exps", "ffn_gate_up_exps"
	}
	for i, name := range names {
		if b.has(name + ".weight") {
			scales[i] = b.scaleOf(name, b.Experts)
		}
	}
	return scales
}
