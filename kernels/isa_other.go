//go:build !amd64 && !arm64

package kernels

func vectorISAs() []ISA               { return nil }
func assembly(ISA) []routines         { return nil }
func deltaAssembly(ISA) deltaRoutines { return deltaRoutines{} }

func attentionAssembly(ISA) *attentionRoutines { return nil }

// No Core reaches these, since Plain is the only instruction set here.

const noVectors = "kernels: no vector routines for this architecture"

func dotVector(_, _ []float32) float32           { panic(noVectors) }
func addProductVector(_, _, _ []float32)         { panic(noVectors) }
func clampVector(_ []float32, _, _ float32)      { panic(noVectors) }
func expVector([]float32)                        { panic(noVectors) }
func scaleByVector(_, _, _ []float32, _ float32) { panic(noVectors) }
func addScaledVector(_, _ []float32, _ float32)  { panic(noVectors) }
func scaleVector([]float32, float32)             { panic(noVectors) }
func swiGLUVector(_, _ []float32)                { panic(noVectors) }
func halvesVector([]uint16, []float32)           { panic(noVectors) }
func rotateVector(_, _ []float32)                { panic(noVectors) }
func geGLUVector(_, _ []float32)                 { panic(noVectors) }
func geluVector([]float32, *[5]float32)          { panic(noVectors) }
func squaredReLUVector([]float32)                { panic(noVectors) }
func gateVector(_, _ []float32)                  { panic(noVectors) }
func softcapVector(_ []float32, _, _ float32)    { panic(noVectors) }
func convolveVector(_, _, _, _ []float32)        { panic(noVectors) }
