package kernels

import (
	"math"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// attentionCall holds the arguments and the results of a generated routine of attention.
type attentionCall struct {
	data             *byte
	tileBytes, tiles int
	units            int
	ahead            [layout.AheadPages]uintptr // where prefetching starts; never read, so it may point anywhere
	aheadStep        int                        // how far a unit moves it
	in, out          *float32
	add              bool // to the output

	// The routines for one row have it in out.
	length     int
	magnitudes *uint16
	factor     float32
	peak, sum  float32
}

type attentionRoutine func(*attentionCall)

// attentionRoutines is the assembly for one instruction set. A product's [t-1][n-1] takes t tiles at a time, for n queries.
type attentionRoutines struct {
	halves, quantKeys, quantValues   [2][]attentionRoutine
	softmax, roundToWords            attentionRoutine
	transposeHalves, transposeQuants attentionRoutine
}

// bundleQueries is the most queries that a product takes.
func (s *attentionScratch) bundleQueries() int {
	if s.routines == nil {
		return maxBundle
	}
	return len(s.routines.halves[0])
}

// pageProduct multiplies each row of in with the tiles of a page's keys or values, into the same row of out.
// A product with values adds to out.
type pageProduct struct {
	data                    []byte
	areKeys                 bool
	tileBytes, tiles, steps int
	in, out                 []scratchRow
	inOffset, outOffset     int

	// Of each of next, so many bytes from an offset on are prefetched.
	next                  [][]byte
	nextOffset, nextBytes int
}

// readAt points p at one of the parts of pages, which are read in order, and then those after. They are prefetched in groups
// of layout.AheadPages: each part of one group fetches a share of all in the next.
func (p *pageProduct) readAt(index int, parts, after [][]byte) {
	group := parts[index-index%layout.AheadPages:]
	p.data, p.next = parts[index], after
	if len(group) > layout.AheadPages {
		group, p.next = group[:layout.AheadPages], group[layout.AheadPages:]
	}
	p.nextBytes = len(p.next[0]) / len(group)
	p.nextOffset = index % layout.AheadPages * p.nextBytes
}

func (s *attentionScratch) multiply(t KVType, p *pageProduct) {
	if s.routines == nil {
		p.multiplyPlain(t)
		return
	}
	byTiles := &s.routines.halves
	if t == KVQ8 && p.areKeys {
		byTiles = &s.routines.quantKeys
	} else if t == KVQ8 {
		byTiles = &s.routines.quantValues
	}
	routines, turns := byTiles[0], p.tiles
	if p.tiles%2 == 0 && len(p.in) <= len(byTiles[1]) {
		routines, turns = byTiles[1], p.tiles/2
	}
	call := &s.call
	call.data, call.tileBytes, call.tiles, call.units = &p.data[0], p.tileBytes, p.tiles, p.steps/layout.UnitSteps
	call.in, call.out, call.add = &p.in[0][p.inOffset], &p.out[0][p.outOffset], !p.areKeys
	for i := range call.ahead {
		call.ahead[i] = address(p.next[min(i, len(p.next)-1)], p.nextOffset)
	}
	call.aheadStep = p.nextBytes / (turns * call.units)
	routines[len(p.in)-1](call)
}

func (p *pageProduct) multiplyPlain(t KVType) {
	for col := range p.tiles * TileRows {
		lane := asHalves(p.data[col/TileRows*p.tileBytes:])[col%TileRows:]
		for i := range p.in {
			out := &p.out[i][p.outOffset+col]
			if p.areKeys {
				*out = 0
			}
			switch words := p.in[i].words()[2*p.inOffset:][:2*p.steps]; {
			case t == KVF16:
				for step, x := range p.in[i][p.inOffset:][:p.steps] {
					*out = fma(fromHalf(lane[step*TileRows]), x, *out)
				}
			case p.areKeys:
				for from := 0; from < len(words); from += layout.KeyGroup {
					group := lane[from/layout.KeyGroup*groupRows*TileRows:]
					*out = fma(dotWords(words[from:min(from+layout.KeyGroup, len(words))], group[TileRows:]), fromHalf(group[0]), *out)
				}
			default:
				*out += dotWords(words, lane)
			}
		}
	}
}

// dotWords multiplies words with the quants of a lane. The sum of a page's positions fits in 32 bits, and so is exact.
func dotWords(words []int16, lane []uint16) float32 {
	var sum int32
	for i := 0; i < len(words); i += 2 {
		pair := lane[i/2*TileRows]
		sum += int32(words[i])*int32(int8(pair)) + int32(words[i+1])*int32(int8(pair>>8))
	}
	return float32(sum)
}

// softmax replaces each score with e^((score-peak)*factor). Their number is a multiple of PagePositions.
func (s *attentionScratch) softmax(scores []float32, factor float32) softmax {
	if s.routines != nil {
		s.call.out, s.call.length, s.call.factor = &scores[0], len(scores), factor
		s.routines.softmax(&s.call)
		return softmax{s.call.peak, s.call.sum}
	}
	peak := scores[0]
	for _, v := range scores {
		peak = max(peak, v)
	}
	var sums [lanes]float32
	for i, v := range scores {
		scores[i] = softmaxTerm((v - peak) * factor)
		sums[i%lanes] += scores[i]
	}
	return softmax{peak, fold(sums)}
}

// roundToWords multiplies the first numbers of a row with the magnitudes, whose number is a multiple of PagePositions, and puts
// the products at the row's start, as words. It returns the largest size, which has become layout.LargestWord.
func (s *attentionScratch) roundToWords(row *scratchRow, magnitudes []uint16) (largest float32) {
	length := len(magnitudes)
	if s.routines != nil {
		s.call.out, s.call.length, s.call.magnitudes = &row[0], length, &magnitudes[0]
		s.routines.roundToWords(&s.call)
		return s.call.peak
	}
	for i := range length {
		row[i] *= fromHalf(magnitudes[i])
	}
	largest = largestSize(row[:length], layout.LeastWordMagnitude)
	words, factor := row.words(), layout.LargestWord/largest
	for i := range length {
		words[i] = int16(math.RoundToEven(float64(row[i] * factor)))
	}
	return largest
}
