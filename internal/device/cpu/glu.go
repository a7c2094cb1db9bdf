package cpu

import (
	"math"

	"github.com/sluice/sluice/internal/device"
)

// applyGLU leaves its result in gate, and overwrites up.
func (t *thread) applyGLU(gate, up []float32, glu device.GLU) {
	if glu.Form == device.ClampedSwiGLU || glu.Form == device.ClampedOffset {
		t.Clamp(gate, float32(math.Inf(-1)), glu.GateLimit)
		t.Clamp(up, -glu.UpLimit, glu.UpLimit)
	}
	switch glu.Form {
	case device.SwiGLU, device.ClampedSwiGLU:
		t.SwiGLU(gate, up)
	case device.GeGLU:
		t.GeGLU(gate, up)
	case device.ClampedOffset:
		const steepness = 1.702
		for i := range gate {
			gate[i], up[i] = gate[i]*steepness, (up[i]+1)*(1/steepness)
		}
		t.SwiGLU(gate, up)
	case device.Capped:
		t.Softcap(up, glu.UpLimit)
		t.Gate(up, gate)
		t.Softcap(gate, glu.GateLimit)
		t.Multiply(gate, up)
	}
}
