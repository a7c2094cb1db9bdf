package picture

import (
	"errors"
	"fmt"
	"math"

	"github.com/sluice/sluice/internal/round"
)

// Family names one of transformers' processors.
type Family string

const (
	Idefics3 Family = "idefics3" // also SmolVLM
	Qwen     Family = "qwen"     // Qwen3.5 and 3.6
	Gemma4   Family = "gemma4"
)

// Processor is a model's settings for pictures.
type Processor struct {
	Family Family
	// RowSide is the side, in pixels, of the square that becomes one row of the prompt: a patch's, times the encoder's merge size.
	RowSide int
	// For Idefics3, the longer side becomes LongestSide, and the picture is then cut into squares of TileSide.
	TileSide, LongestSide int
	// A picture gets from MinRows to MaxRows for Qwen, and nearly MaxRows for Gemma4.
	MinRows, MaxRows int
	// Each channel goes from 0 to 1, before Mean is subtracted and it is divided by Std.
	Mean, Std [channels]float32
}

const (
	maxIdeficsSide = 4096 // transformers' own limit
	maxQwenAspect  = 200  // likewise
	maxRowSide     = 256
	maxRows        = 1 << 16
)

// Validate checks the settings that the family reads.
func (p Processor) Validate() error {
	isValid := p.RowSide >= 1 && p.RowSide <= maxRowSide && min(p.Std[0], p.Std[1], p.Std[2]) > 0
	switch {
	case !isValid:
	case p.Family == Idefics3:
		isValid = p.TileSide >= p.RowSide && p.TileSide%p.RowSide == 0 && p.LongestSide >= 1 &&
			max(p.TileSide, p.LongestSide) <= maxIdeficsSide && p.LongestSide/p.RowSide*p.LongestSide/p.RowSide <= maxRows
	case p.Family == Qwen || p.Family == Gemma4:
		isValid = p.MinRows >= 0 && p.MaxRows >= max(1, p.MinRows) && p.MaxRows <= maxRows
	default:
		return errors.New("there is no processor for pictures of the family " + string(p.Family))
	}
	if !isValid {
		return fmt.Errorf("the settings for pictures are out of range: %+v", p)
	}
	return nil
}

// WithAtMost returns settings that shrink a picture to about so many rows. Idefics3 keeps at least one tile. p must be valid.
func (p Processor) WithAtMost(rows int) Processor {
	if p.Family != Idefics3 {
		p.MinRows, p.MaxRows = min(p.MinRows, rows), min(p.MaxRows, rows)
		return p
	}
	for across := round.Pieces(p.LongestSide, p.TileSide); across > 1 && (across*across+1)*p.MostTileRows() > rows; across-- {
		p.LongestSide = (across - 1) * p.TileSide
	}
	return p
}

// MostTileRows is the size of the largest tile.
func (p Processor) MostTileRows() int {
	if p.Family == Idefics3 {
		return p.TileSide / p.RowSide * (p.TileSide / p.RowSide)
	}
	return p.MaxRows
}

// Placeholder is the token that stands for a picture in a rendered template, and then for each of its rows.
func (p Processor) Placeholder() string {
	switch p.Family {
	case Qwen:
		return "<|image_pad|>"
	case Gemma4:
		return "<|image|>"
	}
	return "<image>"
}

// TemplateText is what the family's chat templates write for a picture.
func (p Processor) TemplateText() string {
	if p.Family == Qwen {
		return "<|vision_start|>" + p.Placeholder() + "<|vision_end|>"
	}
	return p.Placeholder()
}

// Layout returns that of an upright picture of this size.
func (p Processor) Layout(width, height int) (Layout, error) {
	if err := errors.Join(p.Validate(), checkSize(width, height)); err != nil {
		return Layout{}, err
	}
	l := Layout{processor: p, source: size{width, height}}
	switch p.Family {
	case Idefics3:
		l.cutIntoTiles()
	case Qwen:
		if max(width, height) > maxQwenAspect*min(width, height) {
			return Layout{}, fmt.Errorf("%w: it has %d by %d pixels, and for this model one side may be at most %d times the other",
				ErrUnsupported, width, height, maxQwenAspect)
		}
		l.addTile("", l.addResize(p.qwenSize(l.source)), 0, 0, l.resizes[0])
	case Gemma4:
		l.addTile("<|image>", l.addResize(p.gemmaSize(l.source)), 0, 0, l.resizes[0])
		l.After = "<image|>"
	}
	return l, nil
}

// The sizes below take their floating-point steps in transformers' order, since another rounding could change the number of rows.

type size struct{ width, height int }

// withLongerSide scales s, and rounds the shorter side down.
func (s size) withLongerSide(side int) size {
	aspect := float64(s.width) / float64(s.height)
	if s.width >= s.height {
		return size{side, int(float64(side) / aspect)}
	}
	return size{int(float64(side) * aspect), side}
}

// cutIntoTiles lays out Idefics3's tiles, line by line, and then the whole picture as one more. One that fits a tile has only that.
func (l *Layout) cutIntoTiles() {
	const around = "<fake_token_around_image>"
	side := l.processor.TileSide
	scaled := l.source.withLongerSide(l.processor.LongestSide)
	if l.source.width >= l.source.height {
		scaled.height = max(1, round.Up(scaled.height, 2))
	} else {
		scaled.width = max(1, round.Up(scaled.width, 2))
	}
	l.addResize(scaled)
	grid, tile, before := scaled.withLongerSide(round.Up(max(scaled.width, scaled.height), side)), size{side, side}, ""
	grid = size{round.Up(max(1, grid.width), side), round.Up(max(1, grid.height), side)}
	if grid != tile {
		stage := l.addResize(grid)
		for y := range grid.height / side {
			for x := range grid.width / side {
				l.addTile(fmt.Sprintf("%s%s<row_%d_col_%d>", before, around, y+1, x+1), stage, x*side, y*side, tile)
				before = ""
			}
			before = "\n"
		}
		before += "\n"
	}
	l.addTile(before+around+"<global-img>", l.addResize(tile), 0, 0, tile)
	l.After = around
}

// qwenSize rounds to whole rows, and scales only a picture that would have too few or too many.
func (p Processor) qwenSize(s size) size {
	side, pixels := float64(p.RowSide), float64(s.width*s.height)
	each := func(rows func(pixels float64) float64) size {
		return size{int(rows(float64(s.width))) * p.RowSide, int(rows(float64(s.height))) * p.RowSide}
	}
	rounded := each(func(length float64) float64 { return math.RoundToEven(length / side) })
	least, most := max(1, p.MinRows)*p.RowSide*p.RowSide, p.MaxRows*p.RowSide*p.RowSide
	switch {
	case rounded.width*rounded.height > most:
		shrink := math.Sqrt(pixels / float64(most))
		return each(func(length float64) float64 { return max(1, math.Floor(length/shrink/side)) })
	case rounded.width*rounded.height < least:
		grow := math.Sqrt(float64(least) / pixels)
		return each(func(length float64) float64 { return math.Ceil(length * grow / side) })
	}
	return rounded
}

// gemmaSize is the largest of about the same shape that has at most MaxRows.
func (p Processor) gemmaSize(s size) size {
	factor := math.Sqrt(float64(p.MaxRows*p.RowSide*p.RowSide) / float64(s.width*s.height))
	cols, lines := int(factor*float64(s.width)/float64(p.RowSide)), int(factor*float64(s.height)/float64(p.RowSide))
	if min(cols, lines) == 0 {
		cols, lines = min(max(1, s.width/s.height), p.MaxRows), min(max(1, s.height/s.width), p.MaxRows)
	}
	return size{cols * p.RowSide, lines * p.RowSide}
}
