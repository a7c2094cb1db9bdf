package kernels

import (
	"slices"
	"unsafe"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

const (
	groupTiles = layout.KeyGroup / TileRows
	// latentTileBytes has room for a tile of values with all of a span's positions.
	latentTileBytes = SpanPositions * layout.StepBytes
)

// latentScratch is what a latent head needs beside the rest of attentionScratch.
type latentScratch struct {
	values [groupTiles * latentTileBytes]byte // one group of numbers, for a span
	words  [maxBundle]scratchRow              // in KVQ8, a bundle's weights for that group
	ahead  [layout.AheadPages][]byte          // the places in the next page at which prefetching starts
}

// attendLatentSpan is attendSpan for a latent head. Its values must be turned out of the keys' tiles, whose lanes are positions,
// into tiles whose lanes are numbers. So that this is done once for all queries, each step takes all of them before the next starts.
func (c *Core) attendLatentSpan(a *Attention, span int, use func(query int, part softmax, sums []float32)) {
	s, start := &c.attention, span*SpanPositions
	from, to := a.seen(slices.Min(a.Lengths), slices.Max(a.Lengths), span)
	if from >= to {
		return
	}
	all := bundle{count: len(a.Lengths), from: (from - start) / PagePositions * PagePositions, to: to - start}
	all.next = s.findPages(a.Dims, a.Pages[span*spanPages:], all.from, all.to)
	s.scoreByPage(a.Dims, &all)
	var parts [MaxQueries]softmax // with a sum of 0 for a query that sees nothing
	for i, length := range a.Lengths {
		if from, to := a.seen(length, length, span); from < to {
			parts[i] = s.toTerms(a, &all, i, from-start, to-start, s.scoreUnits[i])
		}
		clear(s.sums[i][:a.Dims.Value])
	}
	for col := 0; col < a.Dims.Value; col += layout.KeyGroup {
		if a.Dims.Type == KVF16 {
			s.mixHalves(a.Dims, &all, col)
		} else {
			c.mixQuants(a.Dims, &all, col)
		}
	}
	for i, part := range parts[:all.count] {
		if part.sum != 0 {
			use(i, part, s.sums[i][:a.Dims.Value])
		}
	}
}

// scoreByPage takes all queries through one page after another, since a span of keys this large is more than the second-level
// cache holds. Meanwhile the bundles share the prefetching of the next page.
func (s *attentionScratch) scoreByPage(d HeadDims, all *bundle) {
	p := pageProduct{areKeys: true, tileBytes: d.keyRows() * layout.StepBytes, steps: d.Key * d.Type.numberBytes() / 2}
	keys, bundles := all.pages(s.keys[:]), round.Pieces(all.count, s.bundleQueries())
	places := &s.latent.ahead
	for page := range keys {
		next := keys[min(page+1, len(keys)-1)]
		if page+1 == len(keys) && len(all.next) > 0 {
			next = all.next[0]
		}
		for i := range places {
			places[i] = next[i*len(next)/len(places):]
		}
		p.data, p.next, p.nextOffset, p.nextBytes = keys[page], places[:], 0, len(next)/len(places)/bundles
		p.tiles, p.outOffset = tiles(min(PagePositions, all.to-all.from-page*PagePositions)), page*PagePositions
		for first, count := range evenRuns(all.count, s.bundleQueries()) {
			p.in, p.out = s.queries[first:][:count], s.scores[first:][:count]
			s.multiply(d.Type, &p)
			p.nextOffset += p.nextBytes
		}
	}
}

// mixHalves sums a group of the values' numbers, from col on, times the queries' terms.
func (s *attentionScratch) mixHalves(d HeadDims, all *bundle, col int) {
	s.transposeGroup(d, all, col)
	p := s.groupProduct(col)
	p.steps = round.Up(all.to-all.from, TileRows)
	for first, count := range evenRuns(all.count, s.bundleQueries()) {
		p.in, p.out = s.scores[first:][:count], s.sums[first:][:count]
		s.multiply(KVF16, &p)
	}
}

// mixQuants is mixHalves for KVQ8. Each group has magnitudes of its own, and so weights of its own.
func (c *Core) mixQuants(d HeadDims, all *bundle, col int) {
	s, magnitudeRow := &c.attention, col/layout.KeyGroup*groupRows
	s.collectMagnitudes(d, magnitudeRow, all.from, all.to)
	s.transposeGroup(d, all, magnitudeRow+1)
	p, magnitudes := s.groupProduct(col), s.valueMagnitudes[all.from:][:all.wholePages()]
	for first, count := range evenRuns(all.count, s.bundleQueries()) {
		p.in, p.out = s.latent.words[:count], s.sums[first:][:count]
		var units [maxBundle]float32
		for i := range count {
			copy(p.in[i][:], s.scores[first+i][:len(magnitudes)])
			units[i] = s.roundToWords(&p.in[i], magnitudes) * wordUnit
		}
		for at := 0; at < len(magnitudes); at += PagePositions {
			p.data, p.inOffset = s.latent.values[d.valueTileBytes(at):], at/2
			p.steps = round.Up(min(PagePositions, all.to-all.from-at), TileRows) / 2
			s.multiply(KVQ8, &p)
		}
		for i := range count {
			c.Scale(p.out[i][col:][:layout.KeyGroup], units[i])
		}
	}
}

// groupProduct multiplies with s.latent.values. It has nothing to prefetch, and so aims at what is in the cache.
func (s *attentionScratch) groupProduct(col int) pageProduct {
	return pageProduct{data: s.latent.values[:], tileBytes: latentTileBytes, tiles: groupTiles, outOffset: col, next: s.keys[:1]}
}

// transposeGroup fills s.latent.values with the group that starts at a row of the keys' tiles.
func (s *attentionScratch) transposeGroup(d HeadDims, all *bundle, row int) {
	blockBytes, keyTileBytes := d.valueTileBytes(TileRows), d.keyRows()*layout.StepBytes
	for page, keys := range all.pages(s.keys[:]) {
		count := tiles(min(PagePositions, all.to-all.from-page*PagePositions))
		for tile := range groupTiles {
			dst := s.latent.values[tile*latentTileBytes+d.valueTileBytes(page*PagePositions):][:count*blockBytes]
			s.transpose(d.Type, dst, keys[row*layout.StepBytes+tile*blockBytes:], keyTileBytes)
		}
	}
}

// transpose fills a tile of values, 16 positions at a time, from 16 numbers of each of the keys' tiles, which lie stride apart.
func (s *attentionScratch) transpose(t KVType, values, keys []byte, stride int) {
	blockBytes := TileRows * TileRows * t.numberBytes()
	if s.routines != nil {
		call, routine := &s.call, s.routines.transposeHalves
		if t == KVQ8 {
			routine = s.routines.transposeQuants
		}
		call.data, call.tileBytes, call.tiles = &keys[0], stride, len(values)/blockBytes
		call.out = (*float32)(unsafe.Pointer(&values[0]))
		routine(call)
		return
	}
	for block := range len(values) / blockBytes {
		dst, src := values[block*blockBytes:], keys[block*stride:]
		for position := range TileRows {
			for number := range TileRows {
				if t == KVF16 {
					asHalves(dst)[position*TileRows+number] = asHalves(src)[number*TileRows+position]
				} else {
					dst[position/2*layout.StepBytes+2*number+position%2] = src[number/2*layout.StepBytes+2*position+number%2]
				}
			}
		}
	}
}
