package picture

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/portable"
)

// Resizing gives the bytes that PyTorch's antialiased resize does: across and then down, with 16-bit weights, and rounded to bytes after
// each pass. x/image/draw rounds only once, and so keeps overshoots at sharp edges that the models were trained without.

// filter weighs a pixel by its distance, up to support.
type filter struct {
	support float64
	weight  func(distance float64) float64
}

func bicubic() filter {
	return filter{2, func(x float64) float64 {
		if x < 1 {
			return float64((float64(1.5*x)-2.5)*x*x) + 1
		}
		return float64((float64((float64(-0.5*x)+2.5)*x)-4)*x) + 2
	}}
}

func lanczos() filter {
	return filter{3, func(x float64) float64 {
		if x == 0 {
			return 1
		}
		x *= math.Pi
		return portable.Sin(x) / x * portable.Sin(x/3) / (x / 3)
	}}
}

// taps are the weights of the neighbouring pixels that make one of the result.
type taps struct {
	first   int
	weights []int32
}

// tapsFor returns those of each pixel along an axis, and how many bits of their weights are fractions.
func (f filter) tapsFor(from, to int) (all []taps, bits int) {
	scale := float64(from) / float64(to)
	stretch, largest := max(1, scale), 0.0
	all, exact := make([]taps, to), make([][]float64, to)
	for i := range all {
		center, reach, sum := float64(scale*(float64(i)+0.5)), float64(f.support*stretch), 0.0
		first, end := max(0, int(center-reach+0.5)), min(from, int(center+reach+0.5))
		all[i], exact[i] = taps{first, make([]int32, end-first)}, make([]float64, end-first)
		for j := range exact[i] {
			if distance := math.Abs(float64(first+j)-center+0.5) / stretch; distance < f.support {
				exact[i][j] = f.weight(distance)
				sum += exact[i][j]
			}
		}
		for j := range exact[i] {
			exact[i][j] /= sum
		}
		largest = max(largest, slices.Max(exact[i]))
	}
	for bits < 22 && math.Round(math.Ldexp(largest, bits+1)) <= math.MaxInt16 {
		bits++
	}
	for i := range all {
		for j, weight := range exact[i] {
			all[i].weights[j] = int32(math.Round(math.Ldexp(weight, bits)))
		}
	}
	return all, bits
}

// resized returns m itself if it has the size already.
func (m *RGB) resized(to size, f filter) *RGB {
	if to.width != m.Width {
		m = m.resizedAcross(to.width, f)
	}
	if to.height != m.Height {
		m = m.resizedDown(to.height, f)
	}
	return m
}

// resizeBytes is the memory that resized takes.
func resizeBytes(from, to size) int64 {
	const tapBytes = 160 // of six weights in two forms, with their slices
	return channels*int64(to.width)*int64(from.height+to.height) + tapBytes*int64(from.width+from.height+to.width+to.height)
}

func (m *RGB) line(y int) []uint8 { return m.Pix[y*m.Width*channels:][:m.Width*channels] }

func (m *RGB) resizedAcross(width int, f filter) *RGB {
	out := newRGB(width, m.Height)
	all, bits := f.tapsFor(m.Width, width)
	half := int32(1) << (bits - 1)
	for y := range m.Height {
		source, line := m.line(y), out.line(y)
		for x, t := range all {
			r, g, b, pixels := half, half, half, source[t.first*channels:]
			for i, weight := range t.weights {
				pixel := (*[channels]uint8)(pixels[i*channels:])
				r, g, b = r+weight*int32(pixel[0]), g+weight*int32(pixel[1]), b+weight*int32(pixel[2])
			}
			pixel := (*[channels]uint8)(line[x*channels:])
			pixel[0], pixel[1], pixel[2] = clampToByte(int(r>>bits)), clampToByte(int(g>>bits)), clampToByte(int(b>>bits))
		}
	}
	return out
}

func (m *RGB) resizedDown(height int, f filter) *RGB {
	out, sums := newRGB(m.Width, height), make([]int32, m.Width*channels)
	all, bits := f.tapsFor(m.Height, height)
	half := int32(1) << (bits - 1)
	for y, t := range all {
		clear(sums)
		for i, weight := range t.weights {
			for x, value := range m.line(t.first + i)[:len(sums)] {
				sums[x] += weight * int32(value)
			}
		}
		line := out.line(y)[:len(sums)]
		for x, sum := range sums {
			line[x] = clampToByte(int((sum + half) >> bits))
		}
	}
	return out
}
