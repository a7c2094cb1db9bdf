package kernels

func canPackVectors() bool { return len(vectorISAs()) > 0 }

//go:noescape
func interleaveVector(dst, src *byte, rowBytes, blockBytes, transposed, transposedBytes int, units []unit, exchanges []exchange)

//go:noescape
func interleaveHalvesVector(dst, src *byte, rowBytes int)
