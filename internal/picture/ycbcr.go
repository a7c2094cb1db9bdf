package picture

import (
	"image"
	"image/color"
)

// yCbCrReader differs from Go's own conversion in two ways, as libjpeg and libwebp do. It interpolates chroma that is stored at half
// size, and it takes WebP's values to have the range of video.
func yCbCrReader(m *image.YCbCr, format Format) func(x, y int) color.NRGBA {
	ratio := m.SubsampleRatio
	halvesX := ratio == image.YCbCrSubsampleRatio420 || ratio == image.YCbCrSubsampleRatio422
	halvesY := ratio == image.YCbCrSubsampleRatio420 || ratio == image.YCbCrSubsampleRatio440
	return func(x, y int) color.NRGBA {
		near, stepX, stepY := m.COffset(x, y), 0, 0
		if halvesX {
			stepX = stepToNeighbour(x, m.Rect.Dx())
		}
		if halvesY {
			stepY = stepToNeighbour(y, m.Rect.Dy()) * m.CStride
		}
		blend := func(plane []uint8) int {
			return (9*int(plane[near]) + 3*int(plane[near+stepX]) + 3*int(plane[near+stepY]) + int(plane[near+stepX+stepY]) + 8) / 16
		}
		luma, blue, red := int(m.Y[m.YOffset(x, y)]), blend(m.Cb)-128, blend(m.Cr)-128
		if format == WebP {
			return toRGB((luma-16)*one*255/219, blue*one*255/224, red*one*255/224)
		}
		return toRGB(luma*one, blue*one, red*one)
	}
}

// stepToNeighbour leads from a pixel's chroma sample to the next nearest one, or stays at an edge.
func stepToNeighbour(pixel, size int) int {
	switch {
	case pixel%2 == 0 && pixel > 0:
		return -1
	case pixel%2 == 1 && pixel+1 < size:
		return 1
	}
	return 0
}

// one is the unit of toRGB's fixed-point numbers.
const one = 1 << 16

// toRGB has the factors of BT.601.
func toRGB(luma, blue, red int) color.NRGBA {
	toByte := func(value int) uint8 { return clampToByte((value + one/2) >> 16) }
	return color.NRGBA{toByte(luma + red*1402/1000), toByte(luma - (blue*344136+red*714136)/1000000), toByte(luma + blue*1772/1000), 255}
}

func clampToByte(value int) uint8 { return uint8(min(255, max(0, value))) }
