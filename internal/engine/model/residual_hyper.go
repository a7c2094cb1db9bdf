package model

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/portable"
)

// maxSinkhornIterations is five times what published models have.
const maxSinkhornIterations = 100

// hyperConnections is the residual stream of DeepSeek V4 and GLM-5.3-Flash (mHC). A half reads a weighted sum of the streams. The
// streams are then mixed by a matrix whose rows and columns add up to 1, and each takes the half's output with a gain from 0 to 2. All
// those numbers are computed from the streams.
type hyperConnections struct {
	parallelStreams
	iterations   int
	epsilon      float32
	weighsAtHead bool // and does not take the mean
}

func readHyperConnections(s *settings, weighsAtHead bool) hyperConnections {
	return hyperConnections{
		readParallelStreams(s), s.count("hyper_connection.sinkhorn_iterations", required, maxSinkhornIterations),
		s.factor("hyper_connection.epsilon", required), weighsAtHead,
	}
}

// The parts of a hyperLink's logits. The head has only the first.
const (
	readPart = iota
	gainPart
	mixPart
	hyperParts
)

// hyperLink has no projection if it takes the mean.
type hyperLink struct {
	hyperConnections
	ones         *vector
	projection   *matrix
	scales, bias *numbers // one for each part, and for each logit
	logits       int      // in Pass.carried

	normed, input device.Buffer
}

func (s hyperConnections) bindLink(b *binder, to linked) link {
	l := &hyperLink{hyperConnections: s}
	b.scratch(&l.input, "input", 1, b.Hidden)
	name, parts, logits, width := "output_hc", 1, s.count, s.count*b.Hidden
	switch {
	case to != toHead:
		name, parts, logits = linkName(to), hyperParts, (2+s.count)*s.count
	case s.weighsAtHead:
		defer b.outsideLayers()() // a prediction head has the model's
	default:
		return l
	}
	l.ones, l.projection, l.logits = b.ones(width), b.matrix(name+"_fn", logits, width, false), b.carried("stream logits", logits)
	l.scales, l.bias = b.numbers(name+"_scale.weight", parts), b.numbers(name+"_base.weight", logits)
	b.scratch(&l.normed, "normed streams", 1, width)
	return l
}

// logit returns a part's nth, from a row of the projection's results.
func (l *hyperLink) logit(row []float32, part, nth int) float64 {
	i := part*l.count + nth
	return float64(float32(row[i]*l.scales.at(part)) + l.bias.at(i))
}

func (l *hyperLink) read(p *Pass) device.Buffer {
	if l.projection == nil {
		p.combine(l.input, p.x, p.repeated(1/float32(l.count), l.count), 0)
		return l.input
	}
	p.multiply(p.normalized(l.normed, p.x, l.ones), product{p.carried[l.logits], l.projection})
	p.combine(l.input, p.x, p.factorsFrom(p.carried[l.logits], func(weights, row []float32) []float32 {
		for i := range l.count {
			weights = append(weights, float32(sigmoid(l.logit(row, readPart, i)))+l.epsilon)
		}
		return weights
	}), 0)
	return l.input
}

func (l *hyperLink) write(p *Pass, out device.Buffer) {
	p.combine(p.x, p.x, p.factorsFrom(p.carried[l.logits], l.appendMixing), 0)
	p.combine(p.x, out, p.factorsFrom(p.carried[l.logits], func(gains, row []float32) []float32 {
		for i := range l.count {
			gains = append(gains, float32(2*sigmoid(l.logit(row, gainPart, i))))
		}
		return gains
	}), 1)
}

// appendMixing appends a matrix with a row for each new stream. Each column starts as a softmax, and Sinkhorn's iteration then
// normalizes the rows and the columns in turn.
func (l *hyperLink) appendMixing(weights, row []float32) []float32 {
	n := l.count
	weights = slices.Grow(weights, n*n)[:len(weights)+n*n]
	mixing := weights[len(weights)-n*n:]
	for from := range n {
		var terms [maxStreams]float64
		for to := range n {
			terms[to] = l.logit(row, mixPart, from*n+to)
		}
		peak, sum := slices.Max(terms[:n]), 0.0
		for to := range n {
			terms[to] = portable.Exp(terms[to] - peak)
			sum += terms[to]
		}
		for to := range n {
			mixing[to*n+from] = float32(terms[to]/sum) + l.epsilon
		}
	}
	l.normalize(mixing, n, 1)
	for range l.iterations - 1 {
		l.normalize(mixing, 1, n)
		l.normalize(mixing, n, 1)
	}
	return weights
}

// normalize divides each row or each column by its sum. Those start so far apart, and their numbers lie step apart.
func (l *hyperLink) normalize(mixing []float32, apart, step int) {
	for line := range l.count {
		values, sum := mixing[line*apart:], l.epsilon
		for i := range l.count {
			sum += values[i*step]
		}
		factor := 1 / sum
		for i := range l.count {
			values[i*step] *= factor
		}
	}
}
