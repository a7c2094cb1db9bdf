//go:build amd64 || arm64

package kernels

// Lengths are positive multiples of lanes.

//go:noescape
func dotVector(x, y []float32) float32

//go:noescape
func addProductVector(dst, x, y []float32)

//go:noescape
func clampVector(x []float32, low, high float32)

//go:noescape
func expVector(x []float32)

//go:noescape
func scaleByVector(dst, x, weights []float32, factor float32)

//go:noescape
func addScaledVector(dst, x []float32, factor float32)

//go:noescape
func scaleVector(x []float32, factor float32)

//go:noescape
func swiGLUVector(gate, up []float32)

//go:noescape
func halvesVector(dst []uint16, x []float32)

//go:noescape
func rotateVector(x, angles []float32)

//go:noescape
func geGLUVector(gate, up []float32)

//go:noescape
func geluVector(x []float32, series *[5]float32)

//go:noescape
func squaredReLUVector(x []float32)

//go:noescape
func gateVector(x, gates []float32)

//go:noescape
func softcapVector(x []float32, limit, factor float32)

//go:noescape
func convolveVector(x, history, weights, bias []float32)
