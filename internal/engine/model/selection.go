package model

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Range is the layers from First up to End. The range that starts at 0 also holds the embedding and the
// output head, which are often one tensor.
type Range struct{ First, End int }

// String names the first and the last layer, as users do.
func (r Range) String() string { return fmt.Sprintf("%d-%d", r.First, r.End-1) }

func (r Range) has(layer int) bool { return r.First <= layer && layer < r.End }

// Selection is a user's choice of layers. The zero value is all of them.
type Selection struct {
	exact       Range
	part, parts int // part counts from 1
	isAuto      bool
}

// Assigned is the selection "auto", once it has been given a range.
func Assigned(r Range) Selection { return Selection{exact: r, isAuto: true} }

// ParseSelection reads layers such as "0-11" or "7", a part such as "1/2", or "auto".
func ParseSelection(text string) (Selection, error) {
	if strings.EqualFold(strings.TrimSpace(text), "auto") {
		return Selection{isAuto: true}, nil
	}
	separator := "-"
	if strings.Contains(text, "/") {
		separator = "/"
	}
	left, right, hasTwo := strings.Cut(text, separator)
	if !hasTwo {
		right = left
	}
	a, errA := strconv.Atoi(strings.TrimSpace(left))
	b, errB := strconv.Atoi(strings.TrimSpace(right))
	isValid := errA == nil && errB == nil && 0 <= a && a <= b && b <= maxLayers
	if isValid && separator == "-" {
		return Selection{exact: Range{a, b + 1}}, nil
	}
	if isValid && a > 0 {
		return Selection{part: a, parts: b}, nil
	}
	return Selection{}, fmt.Errorf("%q is neither a first and last layer, such as 0-11, nor a part, such as 1/2, nor auto", text)
}

// Parts is the 2 of "1/2", and zero for any other form.
func (s Selection) Parts() int { return s.parts }

func (s Selection) IsAuto() bool { return s.isAuto }

// HasFirst reports whether the selection has the first layer, as the zero value does.
func (s Selection) HasFirst() bool { return s.part <= 1 && s.exact.First == 0 }

// Select leaves the model only some of its layers. Call it once, before Load.
func (m *Model) Select(s Selection) error {
	cuts := m.cuts()
	switch {
	case s == Selection{}:
		return nil
	case s == Selection{isAuto: true}:
		return errors.New("auto gets its layers only in a running pipeline: give a range, such as 0-11, or a part, such as 1/2")
	case s.parts > m.Layers:
		return fmt.Errorf("%d layers do not make %d parts", m.Layers, s.parts)
	case s.parts >= len(cuts):
		return fmt.Errorf("%d layers make at most %d parts, since some must stay together", m.Layers, len(cuts)-1)
	case s.parts > 0:
		ends := evenEnds(m.bytesBetween(cuts), s.parts)
		s.exact = Range{cuts[ends[s.part-1]], cuts[ends[s.part]]}
	case s.exact.End > m.Layers:
		return fmt.Errorf("the model has no layers %s: its layers are %s", s.exact, m.Range)
	}
	for _, cut := range []int{s.exact.First, s.exact.End} {
		if next, isCut := slices.BinarySearch(cuts, cut); !isCut {
			together := Range{cuts[next-1], cuts[next]}
			return fmt.Errorf("layers %s of %s must be in one part, and %s has only some of them", together, m.Architecture, s.exact)
		}
	}
	m.Range = s.exact
	m.placeMemories()
	m.matrices = slices.DeleteFunc(m.matrices, func(w *matrix) bool { return !m.holds(w.layer) })
	m.vectors = slices.DeleteFunc(m.vectors, func(w *vector) bool { return !m.holds(w.layer) })
	m.routedLayers = slices.DeleteFunc(m.routedLayers, func(r *routed) bool { return !m.holds(r.layer) })
	m.ExpertShape = m.ExpertShape.Part(m.Range.First, m.Range.End)
	return nil
}

// joinLayers keeps the layers from first to the one being bound in one part of a split model.
func (b *binder) joinLayers(first int) {
	for layer := first + 1; layer <= b.layer; layer++ {
		b.isJoined[layer] = true
	}
}

// JoinedLayers returns those with which no part may start.
func (m *Model) JoinedLayers() (layers []int) {
	for layer, isJoined := range m.isJoined {
		if isJoined {
			layers = append(layers, layer)
		}
	}
	return layers
}

// cuts returns the layers with which a part may start, and then their number.
func (m *Model) cuts() (layers []int) {
	for layer, isJoined := range m.isJoined {
		if !isJoined {
			layers = append(layers, layer)
		}
	}
	return append(layers, m.Layers)
}

// bytesBetween sums layerBytes from each cut to the next.
func (m *Model) bytesBetween(cuts []int) []int64 {
	var sums []int64
	for layer, size := range m.layerBytes() {
		if layer == cuts[len(sums)] {
			sums = append(sums, 0)
		}
		sums[len(sums)-1] += size
	}
	return sums
}

func (m *Model) holds(layer int) bool { return m.Range.has(layer) }

// IsSplit reports whether some layers are elsewhere.
func (m *Model) IsSplit() bool { return m.Range != Range{0, m.Layers} }

// leaderBytesPerToken is about what the first part needs for the tokenizer and a batch's logits.
const leaderBytesPerToken = 512

// layerBytes returns the size of each layer's weights with its experts, and for the first all that comes with it. A layer of
// a loop counts once for each visit, since it is that much work.
func (m *Model) layerBytes() []int64 {
	sizes := make([]int64, m.Layers)
	sizes[0] = leaderBytesPerToken * int64(m.Vocab)
	for _, w := range m.matrices {
		if w == m.embedding || w == m.head {
			sizes[0] += w.bytes()
		} else {
			sizes[w.layer] += w.bytes() * int64(m.Loop.VisitsTo(w.layer))
		}
	}
	for layer, matrices := range m.ExpertShape.Layers {
		for _, w := range matrices {
			sizes[layer] += int64(w.Bytes) * int64(m.Experts*m.Loop.VisitsTo(layer))
		}
	}
	return sizes
}

// evenEnds returns 0, and then the end of each of so many runs of about equal sums. None is empty.
func evenEnds(sizes []int64, runs int) []int {
	sums := []float64{0}
	for i, size := range sizes {
		sums = append(sums, sums[i]+float64(size))
	}
	ends := []int{0}
	for run := 1; run < runs; run++ {
		miss := func(end int) float64 { return math.Abs(sums[end] - sums[len(sizes)]*float64(run)/float64(runs)) }
		end := ends[run-1] + 1
		for end < len(sizes)-(runs-run) && miss(end+1) < miss(end) {
			end++
		}
		ends = append(ends, end)
	}
	return append(ends, len(sizes))
}
