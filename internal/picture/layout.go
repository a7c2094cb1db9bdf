package picture

import (
	"crypto/sha256"
	"fmt"
)

// Layout is how a picture of one size is cut into tiles, and how those stand in a prompt.
type Layout struct {
	Tiles []Tile // in the prompt's order
	After string // the prompt's text after the last tile's rows

	processor Processor
	source    size
	resizes   []size // each is made of the one before it, and the first of the source
}

// Tile is what a vision encoder takes at once.
type Tile struct {
	Width, Height  int    // in pixels
	Rows, GridCols int    // that the encoder makes of it, and how many of those make one line
	Before         string // the prompt's text before its rows

	resize int // that it is cut from
	x, y   int
}

func (l *Layout) addResize(to size) (index int) {
	l.resizes = append(l.resizes, to)
	return len(l.resizes) - 1
}

func (l *Layout) addTile(before string, resize, x, y int, s size) {
	cols, lines := s.width/l.processor.RowSide, s.height/l.processor.RowSide
	l.Tiles = append(l.Tiles, Tile{s.width, s.height, cols * lines, cols, before, resize, x, y})
}

// Rows counts those of all tiles.
func (l Layout) Rows() (rows int) {
	for _, tile := range l.Tiles {
		rows += tile.Rows
	}
	return rows
}

// RenderBytes is the memory that Render takes, its result included, and without the decoded picture.
func (l Layout) RenderBytes() (total int64) {
	from := l.source
	for _, to := range l.resizes {
		total, from = total+resizeBytes(from, to), to
	}
	return total
}

// RenderedBytes is the memory that Render's result keeps.
func (l Layout) RenderedBytes() (total int64) {
	for _, s := range l.resizes[l.Tiles[0].resize:] {
		total += channels * int64(s.width*s.height)
	}
	return total
}

// PixelsBytes is the size of the Pixels of a tile. All tiles have one size.
func (l Layout) PixelsBytes() int64 { return 4 * channels * int64(l.Tiles[0].Width*l.Tiles[0].Height) }

// TileHash names the rows of a tile, for the prefix cache. encoder is the fingerprint of the weights that make them.
func (l Layout) TileHash(h Header, tile int, encoder string) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%x %d %v %q", h.Hash, tile, l.processor, encoder))
}

// Rendered is a picture in the sizes that its tiles are cut from. It is safe for concurrent use.
type Rendered struct {
	layout  Layout
	resized []*RGB // by resize; nil for one that has no tile
}

// Render resizes the picture that the layout was made for.
func (l Layout) Render(m *RGB) (*Rendered, error) {
	if l.source != (size{m.Width, m.Height}) {
		return nil, fmt.Errorf("the picture has %d by %d pixels, and its layout is for %d by %d",
			m.Width, m.Height, l.source.width, l.source.height)
	}
	r, f := &Rendered{l, make([]*RGB, len(l.resizes))}, bicubic()
	if l.processor.Family == Idefics3 {
		f = lanczos()
	}
	for i, to := range l.resizes {
		m = m.resized(to, f)
		if i >= l.Tiles[0].resize {
			r.resized[i] = m
		}
	}
	return r, nil
}

// Pixels returns a tile's normalized red, green and blue, pixel by pixel and line by line.
func (r *Rendered) Pixels(tile int) []float32 {
	t, p := r.layout.Tiles[tile], &r.layout.processor
	var normalized [channels][256]float32
	for channel := range normalized {
		for value := range normalized[channel] {
			normalized[channel][value] = (float32(value)/255 - p.Mean[channel]) / p.Std[channel]
		}
	}
	pixels := make([]float32, 0, t.Width*t.Height*channels)
	for y := range t.Height {
		for i, value := range r.resized[t.resize].line(t.y + y)[t.x*channels:][:t.Width*channels] {
			pixels = append(pixels, normalized[i%channels][value])
		}
	}
	return pixels
}
