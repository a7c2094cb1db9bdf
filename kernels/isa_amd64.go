package kernels

import "github.com/klauspost/cpuid/v2"

func vectorISAs() []ISA {
	if !cpuid.CPU.Supports(cpuid.AVX2, cpuid.FMA3, cpuid.F16C) {
		return nil
	}
	isas := []ISA{AVX2}
	if cpuid.CPU.Supports(cpuid.AVXVNNI) {
		isas = append(isas, AVXVNNI)
	}
	if cpuid.CPU.Supports(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512VNNI) {
		isas = append(isas, AVX512VNNI)
	}
	return isas
}

// These are in vector_amd64.s. Lengths are positive multiples of lanes.

//go:noescape
func sumSquaresVector(x []float32) float32

//go:noescape
func scaleByVector(dst, x, weights []float32, factor float32)

//go:noescape
func addScaledVector(dst, x []float32, factor float32)

//go:noescape
func scaleVector(x []float32, factor float32)

//go:noescape
func maxVector(x []float32) float32

//go:noescape
func expSumVector(x []float32, peak, factor float32) float32

//go:noescape
func swiGLUVector(gate, up []float32)

//go:noescape
func halvesVector(dst []uint16, x []float32)

//go:noescape
func rotateVector(x, angles []float32)

//go:noescape
func interleaveVector(dst, src *byte, rowBytes, blockBytes, blocks, quads int)

//go:noescape
func interleaveHalvesVector(dst, src *byte, rowBytes int)
