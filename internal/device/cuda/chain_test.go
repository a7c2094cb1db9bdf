//go:build cuda

package cuda

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver/cudatest"
)

// Any run of operations on the same few buffers must give what they give one by one, also where rows read each other's.
func TestChainsMatchTheirTwins(t *testing.T) {
	const rows, cols = 3, 288
	twins(t, func(b *bench) {
		all := []device.Buffer{b.buffer(2*rows, cols), b.buffer(2*rows, cols), b.buffer(2*rows, cols)}
		weights, angles := b.matrix(formatNamed("Q8_0"), cols, cols), b.input(2*rows, 32)
		wide, narrow := b.input(1, cols), b.input(1, 32)
		for range 200 {
			order := b.random.Perm(len(all))
			x, y := all[order[0]], all[order[1]]
			count := rows * (1 + b.random.IntN(8)/7)
			switch b.random.IntN(8) {
			case 0:
				b.AddWeighted(x, y, 2, b.floats(2*rows), 0.5)
			case 1:
				b.AddWeighted(x, y, 1, b.floats(count), 0.5)
			case 2:
				b.AddBias(x, wide, count)
			case 3:
				b.Gate(x, y, count)
			case 4:
				b.Rotate(x, angles, count)
			case 5:
				b.MatMul(y, count, device.Product{Out: x, Weights: weights, Scale: 0.1})
			case 6:
				b.RMSNorm(x, y, wide, count, 1e-5)
			default:
				b.RMSNorm(x, x, narrow, count, 1e-5)
			}
		}
	})
}

func TestAChainKeepsItsTableWhileTheStagingMemoryIsReused(t *testing.T) {
	cudatest.EachOrder(t, func(t *testing.T) {
		twins(t, func(b *bench) {
			const rows = fewWeights + 1
			b.AddWeighted(b.buffer(rows, 16), b.input(rows, 16), 1, b.floats(rows), 1)
			if d, ok := b.Device.(*Device); ok {
				for fill := range byte(2) {
					upload(d, slices.Repeat([]byte{fill}, stagingBytes))
				}
			}
		})
	})
}
