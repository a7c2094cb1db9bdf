package quant

import (
	"math"
	"slices"
)

// A Q4_K block holds 8 groups of 32 values, each value being scale*nibble - offset:
//
//	2 bytes    f16 unit of the scales
//	2 bytes    f16 unit of the offsets
//	12 bytes   a 6-bit scale and a 6-bit offset for each group
//	128 bytes  for each pair of groups, 32 bytes: the first group in the low nibbles

func decodeQ4K(dst []float32, src []byte) {
	scaleUnit, offsetUnit := half(src), half(src[2:])
	for g := range 8 {
		s, o := unpackScales(src[4:16], g)
		scale, offset := scaleUnit*float32(s), float32(offsetUnit*float32(o))
		for i, q := range src[16+g/2*32:][:32] {
			dst[g*32+i] = float32(scale*float32(q>>(g%2*4)&15)) - offset
		}
	}
}

// unpackScales reads a group's scale and offset. Groups 0 to 3 have the low 6 bits of bytes 0 to 7.
// Groups 4 to 7 have the nibbles of bytes 8 to 11, and the spare bits of the others on top.
func unpackScales(b []byte, g int) (scale, offset byte) {
	if g < 4 {
		return b[g] & 63, b[g+4] & 63
	}
	return b[g+4]&15 | b[g-4]>>6<<4, b[g+4]>>4 | b[g]>>6<<4
}

// packScales is the inverse of unpackScales, for bytes that start as zero.
func packScales(b []byte, g int, scale, offset byte) {
	if g < 4 {
		b[g] |= scale
		b[g+4] |= offset
		return
	}
	b[g+4] = scale&15 | offset<<4
	b[g-4] |= scale >> 4 << 6
	b[g] |= offset >> 4 << 6
}

func encodeQ4K(dst []byte, src []float32) {
	var groups [8]affineGroup
	var scales, offsets [8]float32
	for g := range groups {
		groups[g].load(src[g*32:][:32])
		scales[g], offsets[g] = groups[g].search()
	}
	clear(dst)
	putUnit(dst, slices.Max(scales[:])/63)
	putUnit(dst[2:], slices.Max(offsets[:])/63)
	scaleUnit, offsetUnit := half(dst), half(dst[2:])
	for g := range groups {
		s, o := groups[g].snap(scales[g], offsets[g], scaleUnit, offsetUnit)
		packScales(dst[4:16], g, byte(s), byte(o))
		perUnit, offset := inverse(scaleUnit*float32(s)), float32(offsetUnit*float32(o))
		for i, v := range groups[g].values {
			dst[16+g/2*32+i] |= byte(level(float32((v+offset)*perUnit), 15)) << (g % 2 * 4)
		}
	}
}

// affineGroup fits scale*q - offset to 32 values by weighted least squares. Large values weigh
// more, because they move the layer's output most.
type affineGroup struct {
	values, weights [32]float32
	sumW, sumWV     float32
}

// moments are the sums over one choice of levels q, with weights w and values v.
type moments struct{ wq, wqq, wqv float32 }

func (a *affineGroup) load(values []float32) {
	var squares float32
	for _, v := range values {
		squares += float32(v * v)
	}
	rms := float32(math.Sqrt(float64(squares / 32)))
	for i, v := range values {
		a.values[i], a.weights[i] = v, rms+abs(v)
		a.sumW += a.weights[i]
		a.sumWV += float32(a.weights[i] * v)
	}
}

// round gives each value its nearest level.
func (a *affineGroup) round(scale, offset float32) (m moments) {
	perUnit := inverse(scale)
	for i, v := range &a.values {
		q := float32(level(float32((v+offset)*perUnit), 15))
		wq := float32(a.weights[i] * q)
		m.wq += wq
		m.wqq += float32(wq * q)
		m.wqv += float32(wq * v)
	}
	return m
}

// loss is the weighted squared error, less a part that no choice changes.
func (a *affineGroup) loss(m moments, scale, offset float32) float32 {
	return float32(scale*(float32(scale*m.wqq)-float32(2*offset*m.wq)-2*m.wqv)) +
		float32(offset*(float32(offset*a.sumW)+2*a.sumWV))
}

// fit returns the best scale and offset for given levels. The format has no negative offset.
func (a *affineGroup) fit(m moments) (scale, offset float32) {
	if determinant := float32(a.sumW*m.wqq) - float32(m.wq*m.wq); determinant > 0 {
		scale = (float32(a.sumW*m.wqv) - float32(m.wq*a.sumWV)) / determinant
		offset = (float32(scale*m.wq) - a.sumWV) / a.sumW
		if offset >= 0 {
			return scale, offset
		}
	}
	return m.wqv * inverse(m.wqq), 0
}

// search spreads the values' range over 14 to 16 steps, refits each rounding, and keeps the best.
func (a *affineGroup) search() (scale, offset float32) {
	low, high := min(slices.Min(a.values[:]), 0), slices.Max(a.values[:])
	scale, offset = (high-low)/15, -low
	best := a.loss(a.round(scale, offset), scale, offset)
	for fifths := 70; fifths <= 80; fifths++ {
		m := a.round((high-low)*5/float32(fifths), -low)
		s, o := a.fit(m)
		if loss := a.loss(m, s, o); loss < best && s > 0 {
			best, scale, offset = loss, s, o
		}
	}
	return scale, offset
}

// snap picks the best of the four 6-bit pairs around a scale and an offset.
func (a *affineGroup) snap(scale, offset, scaleUnit, offsetUnit float32) (s, o int32) {
	s0 := level(float32(scale*inverse(scaleUnit))-0.5, 62)
	o0 := level(float32(offset*inverse(offsetUnit))-0.5, 62)
	best := float32(math.Inf(1))
	for corner := range int32(4) {
		si, oi := s0+corner/2, o0+corner%2
		scale, offset := float32(scaleUnit*float32(si)), float32(offsetUnit*float32(oi))
		if loss := a.loss(a.round(scale, offset), scale, offset); loss < best {
			best, s, o = loss, si, oi
		}
	}
	return s, o
}
