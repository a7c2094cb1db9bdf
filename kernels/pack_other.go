//go:build !amd64

package kernels

func canPackVectors() bool { return false }

func interleaveVector(_, _ *byte, _, _, _, _ int, _ []unit, _ []exchange) {
	panic("kernels: no vector packing here")
}

func interleaveHalvesVector(_, _ *byte, _ int) { panic("kernels: no vector packing here") }
