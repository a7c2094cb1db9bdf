package picture

import (
	"bytes"
	"image"
	"image/color"
)

const channels = 3

// RGB is an upright picture, with a byte each of red, green and blue for every pixel, line by line.
type RGB struct {
	Width, Height int
	Pix           []uint8
}

func newRGB(width, height int) *RGB { return &RGB{width, height, make([]uint8, width*height*channels)} }

// Decode returns a file's first frame, turned upright and laid over white. It ignores colour profiles, as transformers does.
func Decode(file []byte) (*RGB, error) {
	h, err := ReadHeader(file)
	if err != nil {
		return nil, err
	}
	c, _ := codecFor(file)
	stored, err := c.decode(bytes.NewReader(file))
	if err != nil {
		return nil, c.explain(err)
	}
	width, height := h.Width, h.Height
	if h.orientation.swapsAxes {
		width, height = height, width
	}
	out, at := newRGB(h.Width, h.Height), pixelReader(stored, h.Format)
	for y := range height {
		for x := range width {
			c, pixel := at(x, y), out.Pix[channels*h.orientation.place(x, y, width, height):]
			pixel[0], pixel[1], pixel[2] = overWhite(c.R, c.A), overWhite(c.G, c.A), overWhite(c.B, c.A)
		}
	}
	return out, nil
}

func overWhite(value, alpha uint8) uint8 {
	return uint8((uint32(value)*uint32(alpha) + 255*uint32(255-alpha) + 127) / 255)
}

// pixelReader avoids image.Image.At, which allocates for each pixel and rounds transparent colours.
func pixelReader(m image.Image, format Format) func(x, y int) color.NRGBA {
	switch m := m.(type) {
	case *image.NRGBA:
		return m.NRGBAAt
	case *image.NRGBA64:
		return func(x, y int) color.NRGBA { return highBytes(m.NRGBA64At(x, y)) }
	case *image.Paletted:
		return paletteReader(m)
	case *image.YCbCr:
		return yCbCrReader(m, format)
	case *image.NYCbCrA:
		opaque := yCbCrReader(&m.YCbCr, format)
		return func(x, y int) color.NRGBA {
			c := opaque(x, y)
			c.A = m.A[m.AOffset(x, y)]
			return c
		}
	}
	opaque := m.(image.RGBA64Image) // as are all other types that the decoders return
	return func(x, y int) color.NRGBA { return highBytes(color.NRGBA64(opaque.RGBA64At(x, y))) }
}

func highBytes(c color.NRGBA64) color.NRGBA {
	return color.NRGBA{uint8(c.R >> 8), uint8(c.G >> 8), uint8(c.B >> 8), uint8(c.A >> 8)}
}

// paletteReader fills what a GIF's frame leaves uncovered as Pillow does: with the transparent colour, or else with the first.
func paletteReader(m *image.Paletted) func(x, y int) color.NRGBA {
	var colors [256]color.NRGBA
	outside := 0
	for i, c := range m.Palette {
		colors[i] = color.NRGBAModel.Convert(c).(color.NRGBA)
		if colors[i].A == 0 {
			outside = i
		}
	}
	return func(x, y int) color.NRGBA {
		if !image.Pt(x, y).In(m.Rect) {
			return colors[outside]
		}
		return colors[m.Pix[m.PixOffset(x, y)]]
	}
}
