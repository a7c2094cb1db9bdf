package kernels

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

// wordUnit is what the product of a word and a quant stands for, as a share of the product of their magnitudes.
const wordUnit = 1.0 / (layout.LargestWord * largestQuant)

// bundle is the queries that fill the registers together.
type bundle struct {
	first, count int
	from, to     int      // the positions that they see, counted from the span's start; from starts a page
	next         [][]byte // the keys that will be read after those
}

// pages returns the entries of a span's pages that the bundle sees.
func (b *bundle) pages(all [][]byte) [][]byte {
	return all[b.from/PagePositions : round.Pieces(b.to, PagePositions)]
}

// wholePages is the number of positions in the pages that the bundle sees.
func (b *bundle) wholePages() int { return round.Up(b.to-b.from, PagePositions) }

// attendSpan calls use for each query that sees the span. It takes one bundle after another through all of the span, so that
// the scores stay in the first-level cache, and the keys and values in the second.
func (c *Core) attendSpan(a *Attention, span int, use func(query int, part softmax, sums []float32)) {
	if a.Dims.IsLatent {
		c.attendLatentSpan(a, span, use)
		return
	}
	s, start := &c.attention, span*SpanPositions
	seen := func(lengths ...int32) (from, to int) {
		from, to = a.seen(slices.Min(lengths), slices.Max(lengths), span)
		return from - start, to - start
	}
	spanFrom, spanTo := seen(a.Lengths...)
	following := s.findPages(a.Dims, a.Pages[span*spanPages:], spanFrom, spanTo)
	hasMagnitudes := a.Dims.Type == KVF16
	for first, count := range evenRuns(len(a.Lengths), s.bundleQueries()) {
		lengths := a.Lengths[first : first+count]
		from, to := seen(lengths...)
		if from >= to {
			continue
		}
		b := bundle{first, count, from / PagePositions * PagePositions, to, following}
		if first+count < len(a.Lengths) || len(following) == 0 {
			b.next = b.pages(s.keys[:])
		}
		s.score(a.Dims, &b)
		if !hasMagnitudes { // they lie among the keys, which are in the cache by now
			s.collectMagnitudes(a.Dims, a.Dims.keyRows()-1, spanFrom, spanTo)
			hasMagnitudes = true
		}
		var parts [maxBundle]softmax // with a sum of 0 for a query that sees nothing
		var units [maxBundle]float32
		for i, length := range lengths {
			if from, to := seen(length); from < to {
				parts[i], units[i] = c.weigh(a, &b, i, start, from, to)
			}
		}
		s.mix(a.Dims, &b)
		for i, part := range parts[:count] {
			if part.sum == 0 {
				continue
			}
			sums := s.sums[i][:a.Dims.Value]
			if a.Dims.Type == KVQ8 {
				c.Scale(sums, units[i])
			}
			use(first+i, part, sums)
		}
	}
}

// findPages fills s.keys and s.values for the positions from from to to, and checks that their heads have room for those.
// It returns the keys that follow.
func (s *attentionScratch) findPages(d HeadDims, heads [][]byte, from, to int) (following [][]byte) {
	keyBytes := 2 * d.keyRows()
	for page := from / PagePositions; page*PagePositions < to; page++ {
		width := d.width(heads[page], min(PagePositions, to-page*PagePositions))
		s.keys[page], s.values[page] = heads[page][:width*keyBytes], heads[page][width*keyBytes:width*d.positionBytes()]
	}
	following = s.keys[spanPages:spanPages]
	for _, head := range heads[min(len(heads), spanPages):min(len(heads), len(s.keys))] {
		following = append(following, head[:min(len(head), PagePositions*keyBytes)])
	}
	return following
}

// collectMagnitudes fills s.valueMagnitudes from a row of the keys' tiles, for the pages of the positions from from to to.
func (s *attentionScratch) collectMagnitudes(d HeadDims, row, from, to int) {
	const pageTiles = PagePositions / TileRows
	rows := d.keyRows()
	for tile := from / PagePositions * pageTiles; tile < tiles(to); tile++ {
		magnitudes := asHalves(s.keys[tile/pageTiles])[(tile%pageTiles*rows+row)*TileRows:]
		*(*[TileRows]uint16)(s.valueMagnitudes[tile*TileRows:]) = [TileRows]uint16(magnitudes)
	}
	clear(s.valueMagnitudes[tiles(to)*TileRows:])
}

// score multiplies a bundle's queries with the keys.
func (s *attentionScratch) score(d HeadDims, b *bundle) {
	p := pageProduct{
		areKeys: true, tileBytes: d.keyRows() * layout.StepBytes, steps: d.Key * d.Type.numberBytes() / 2,
		in: s.queries[b.first:][:b.count], out: s.scores[:b.count],
	}
	keys := b.pages(s.keys[:])
	for page := range keys {
		p.readAt(page, keys, b.pages(s.values[:]))
		p.tiles, p.outOffset = tiles(min(PagePositions, b.to-b.from-page*PagePositions)), page*PagePositions
		s.multiply(d.Type, &p)
	}
}

// weigh turns the scores of a bundle's query i, which sees the positions from from to to of the span at start, into the weights of
// the values. unit is what a 1 in their weighted sum stands for.
func (c *Core) weigh(a *Attention, b *bundle, i, start, from, to int) (part softmax, unit float32) {
	s, scoreUnit := &c.attention, c.attention.scoreUnits[b.first+i]
	if a.Bias.Extent > 0 {
		c.Scale(s.scores[i][:b.wholePages()], scoreUnit)
		c.addBias(a, b, i, start, from, to)
		scoreUnit = 1
	}
	part = s.toTerms(a, b, i, from, to, scoreUnit)
	if a.Dims.Type == KVF16 {
		return part, 1
	}
	return part, s.roundToWords(&s.scores[i], s.valueMagnitudes[b.from:][:b.wholePages()]) * wordUnit
}

// toTerms is the part of weigh that gives the softmax's terms.
func (s *attentionScratch) toTerms(a *Attention, b *bundle, i, from, to int, scoreUnit float32) softmax {
	scores := s.scores[i][:b.wholePages()]
	mask(scores[:from-b.from])
	mask(scores[to-b.from:])
	part := s.softmax(scores, a.Scale*scoreUnit)
	part.peak = float32(part.peak * scoreUnit)
	return part
}

func mask(scores []float32) {
	for i := range scores {
		scores[i] = float32(math.Inf(-1))
	}
}

// mix sums the values, times a bundle's weights.
func (s *attentionScratch) mix(d HeadDims, b *bundle) {
	for i := range b.count {
		clear(s.sums[i][:d.Value])
	}
	p, numberBytes := pageProduct{tiles: d.Value / TileRows, in: s.scores[:b.count], out: s.sums[:b.count]}, d.Type.numberBytes()
	values := b.pages(s.values[:])
	for page := range values {
		p.readAt(page, values, b.next)
		p.tileBytes, p.inOffset = len(p.data)/p.tiles, page*PagePositions*numberBytes/2
		p.steps = round.Up(min(PagePositions, b.to-b.from-page*PagePositions), TileRows) * numberBytes / 2
		s.multiply(d.Type, &p)
	}
}
