package model

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
)

// maxVisits is five times what published models have.
const maxVisits = 16

// readLoop reads which layers run several times in a row. They keep their weights and experts, and each visit has memories of its own.
// The setting loop.varying says only how the model was trained.
func (r *attentionResiduals) readLoop(s *settings) {
	s.Loop = experts.Loop{
		First: s.count("loop.start", required, s.Layers), End: s.count("loop.end", required, s.Layers),
		Visits: s.count("loop.count", required, maxVisits),
	}
	r.gateRank = s.count("loop.gate_rank", required, maxWidth)
	if s.Loop.First >= s.Loop.End || s.Loop.First%r.blockLayers != 0 || s.Loop.End%r.blockLayers != 0 {
		s.fail("settings %sloop.start and loop.end must enclose whole blocks of %d layers", s.prefix, r.blockLayers)
	}
}

// LayerVisits returns how often a token passes through each layer, or nil if there is no loop.
func (m *Model) LayerVisits() (visits []int) {
	if m.Loop.Visits < 2 {
		return nil
	}
	for layer := range m.Layers {
		visits = append(visits, m.Loop.VisitsTo(layer))
	}
	return visits
}

// advance takes the pass to its next layer, which after a loop's last may be its first again.
func (p *Pass) advance() {
	loop := p.model.Loop
	p.layer++
	switch {
	case p.layer != loop.End:
	case p.visit+1 < loop.Visits:
		p.layer, p.visit = loop.First, p.visit+1
	default:
		p.visit = 0
	}
}

// isAtLastLayer reports whether the pass is in the model's last layer, and will not come back to it.
func (p *Pass) isAtLastLayer() bool {
	return p.layer == p.model.Layers-1 && p.visit == p.model.Loop.VisitsTo(p.layer)-1
}

// feedback is how a half of a looped layer learns of the visit before. Every visit starts from the same residual stream. But each input
// of the half is blended with a message, which attends to the sums of the loop's blocks as that visit left them.
type feedback struct {
	startsLoop  bool
	first, last int // the places of those sums in the stream
	earlier     int // their copy, in Pass.carried

	ones, queries *vector // the layer's queries: for the mixer's three inputs, and for the feed-forward half's
	firstQuery    int
	blends        []blend // by input

	message, pair, low, gains, forgets device.Buffer
}

// blend gives (1 - tanh(forget)) * input + tanh(gain) * message. Its matrices take the two side by side, normalized.
type blend struct{ down, gain, forget *matrix }

func (r *attentionResiduals) bindFeedback(b *binder, to linked, ones *vector) *feedback {
	f := &feedback{
		startsLoop: to == toMixer && b.layer == b.Loop.First, first: b.Loop.First/r.blockLayers + 1, last: b.Loop.End / r.blockLayers,
		ones: ones, queries: b.flatVector("loop_msg_query.weight", (separateInputs+1)*b.Hidden),
	}
	f.earlier = b.carried("earlier visit", (f.last-f.first+1)*b.Hidden)
	inputs := []string{"q", "k", "v"}
	if to == toFeedForward {
		inputs, f.firstQuery = []string{"ffn"}, separateInputs
	}
	for _, input := range inputs {
		name := "loop_" + input + "_ctrl_"
		one := blend{
			down: b.matrix(name+"down", r.gateRank, 2*b.Hidden, false),
			gain: b.matrix(name+"gain", b.Hidden, r.gateRank, false), forget: b.matrix(name+"forget", b.Hidden, r.gateRank, false),
		}
		one.gain.factor, one.forget.factor = 2, -2 // tanh(x) is 2 sigmoid(2x) - 1, and 1 - tanh(x) is 2 sigmoid(-2x)
		f.blends = append(f.blends, one)
	}
	b.scratch(&f.message, "message", 1, b.Hidden)
	b.scratch(&f.pair, "input and message", 1, 2*b.Hidden)
	b.scratch(&f.low, "low-rank blend", 1, r.gateRank)
	b.scratch(&f.gains, "message gains", 1, b.Hidden)
	b.scratch(&f.forgets, "forgotten input", 1, b.Hidden)
	b.joinLayers(b.Loop.First)
	return f
}

// endVisit keeps the sums for the next visit's messages.
func (f *feedback) endVisit(p *Pass) {
	p.normBlock(p.stream(p.x, 1+f.last), p.stream(p.x, 0), f.ones)
	p.add(p.carried[f.earlier], p.streams(p.x, 1+f.first, f.last-f.first+1), 1, 0)
}

// apply returns the blended inputs, at the start of all. inputs lies there too, and may be one that stands for all.
func (f *feedback) apply(p *Pass, all, inputs device.Buffer) device.Buffer {
	m, rows := p.model, len(p.rows)
	for i := inputs.Cols() / m.Hidden; i < len(f.blends); i++ {
		p.add(p.stream(all, i), inputs, 1, 0)
	}
	for i, one := range f.blends {
		input := p.stream(all, i)
		m.device.AttendToRuns(f.message, p.carried[f.earlier], p.stream(f.queries.loaded, f.firstQuery+i), m.Hidden, rows)
		p.normBlock(p.stream(f.pair, 0), input, f.ones)
		p.normBlock(p.stream(f.pair, 1), f.message, f.ones)
		p.multiply(f.pair, product{f.low, one.down})
		p.multiply(f.low, product{f.gains, one.gain}, product{f.forgets, one.forget})
		// This makes 2 sigmoid(forgets) * input - message + 2 sigmoid(gains) * message.
		m.device.Gate(input, f.forgets, rows)
		p.add(input, f.message, -1, 2)
		m.device.Gate(f.message, f.gains, rows)
		p.add(input, f.message, 2, 1)
	}
	return p.streams(all, 0, len(f.blends))
}
