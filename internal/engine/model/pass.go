package model

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/disktable"
	"github.com/sluice/sluice/internal/engine/experts"
)

// Segment is one sequence's rows in a batch.
type Segment struct {
	Tokens   []int32
	Position int           // of the first token
	Before   []int32       // the Config.TokensBefore tokens before that, or all if they are fewer
	Pages    []device.Page // with room for the tokens
	// State, Saved and SaveAfter are as in device.Segment. Wide pages (see WidePageBytes) come without a state.
	State, Saved device.Page
	SaveAfter    int

	Spans []Span // all of the sequence
	// Given has the rows of each of Spans that the tokens lie in. Only Begin reads it.
	Given [][]float32

	Logits      int // how many of the last tokens need theirs
	WantsHidden bool
	SkipsHead   bool // it wants the hidden states in place of the logits
	IsDecode    bool
	Job         *experts.Job
}

// Pass is a batch on its way through the layers. It keeps its own hidden states, so it can pause between
// two layers while another pass runs.
type Pass struct {
	model     *Model
	x         device.Buffer    // the residual stream
	angles    []device.Buffer  // by rotation
	carried   []device.Buffer  // see binder.carried
	layer     int              // that is being computed, or is next
	visit     int              // to that layer, from 0
	tableRows *disktable.Batch // nil unless the range has the table
	mixerErr  error            // of the layer being computed

	segments []Segment
	onDevice []device.Segment // by segment
	rows     []experts.Row    // those still being computed
	started  []experts.Row    // also those that the last layer has dropped

	tokens, kept []int32
	angleRows    []float32
}

// ShortPrompt is the most tokens in an express pass, which overtakes a prefill chunk that is under way.
const ShortPrompt = 256

// ShortPassRows is the size of the pass that never pauses between layers: a decode step, or an express pass.
func (c Capacity) ShortPassRows() int { return max(c.DecodeRows, min(c.PrefillRows, ShortPrompt)) }

// planPass returns a pass without its buffers, and the requests for them.
func (m *Model) planPass(rows int) (*Pass, []bufferRequest) {
	p := &Pass{model: m, angles: make([]device.Buffer, len(m.rotations)), carried: make([]device.Buffer, len(m.carriedBuffers))}
	all := []bufferRequest{request(&p.x, "residual stream", rows, m.StreamCols())}
	for i, key := range m.carriedBuffers {
		all = append(all, request(&p.carried[i], "carried "+key.name, rows, key.cols))
	}
	for i, r := range m.rotations {
		all = append(all, request(&p.angles[i], fmt.Sprint("angles ", i), rows, r.headDim))
	}
	return p, all
}

// NewPass returns a pass for batches of up to rows tokens. It can be used again and again.
func (m *Model) NewPass(rows int) (*Pass, error) {
	p, err := m.newPass(rows)
	if m.holdsTable() {
		p.tableRows = m.table.opened.NewBatch(rows)
	}
	return p, err
}

func (m *Model) newPass(rows int) (*Pass, error) {
	p, buffers := m.planPass(rows)
	return p, m.allocate(buffers)
}

// Begin starts on a new batch, in a range that has the first layer.
func (p *Pass) Begin(segments []Segment) {
	p.setSegments(segments)
	p.model.start(p, p.withGivenRows(p.embed()))
}

func (p *Pass) embed() device.Buffer {
	m := p.model
	m.device.Embed(m.projected, m.embedding.loaded, p.tokens, m.embeddingScale*m.embedding.scale.at(0))
	return m.projected
}

// Continue takes over a batch from the range before this one. hidden is from its AppendHidden.
func (p *Pass) Continue(segments []Segment, hidden []float32) {
	p.setSegments(segments)
	p.model.device.Write(p.x, hidden)
}

// AppendHidden appends the residual stream of a finished pass, StreamCols for each row. After the model's last layer, only the rows
// that need logits have any.
func (p *Pass) AppendHidden(hidden []float32) ([]float32, error) {
	for row := range p.rows {
		hidden = append(hidden, p.model.device.Read(p.x, row)...)
	}
	return hidden, p.model.device.Err()
}

func (p *Pass) setSegments(segments []Segment) {
	m := p.model
	p.layer, p.segments, p.onDevice = m.Range.First, append(p.segments[:0], segments...), p.onDevice[:0]
	p.visit, p.rows, p.tokens = 0, p.rows[:0], p.tokens[:0]
	for _, s := range segments {
		p.onDevice = append(p.onDevice, device.Segment{
			Rows: len(s.Tokens), Position: s.Position, Pages: s.Pages,
			State: s.State, Saved: s.Saved, SaveAfter: s.SaveAfter,
		})
		p.tokens = append(p.tokens, s.Tokens...)
		for i, token := range s.Tokens {
			p.rows = append(p.rows, experts.Row{Job: s.Job, Decode: s.IsDecode, Token: token, Position: s.Position + i})
		}
	}
	p.started = append(p.started[:0], p.rows...)
	p.startTable()
	for i, r := range m.rotations {
		p.angleRows = p.angleRows[:0]
		for _, s := range segments {
			for nth := range s.Tokens {
				p.angleRows = r.appendAngles(p.angleRows, s.Position+nth, s.Spans)
			}
		}
		m.device.Write(p.angles[i], p.angleRows)
	}
}

// IsDone reports whether the batch has been through every layer of the model's range.
func (p *Pass) IsDone() bool { return p.layer == p.model.Range.End }

// Waits is how long a step stood idle for the disk or a link.
type Waits struct{ Experts, Table time.Duration }

func (w Waits) Total() time.Duration { return w.Experts + w.Table }

// Step computes the next layer. After an error, the batch is lost.
func (p *Pass) Step() (waits Waits, err error) {
	m := p.model
	p.foresee()
	waits.Table, err = p.awaitTable()
	if err == nil {
		waits.Experts, err = p.compute(m.layers[p.layer])
	}
	if p.isAtLastLayer() {
		p.keepNeededRows()
	}
	p.advance()
	if err == nil {
		err = m.device.Err()
	}
	if m.backend != nil && !m.isDraftLayer && (p.IsDone() || err != nil) {
		m.backend.Cache.EndStep(p.started)
	}
	return waits, err
}

// compute returns how long it stood idle for experts.
func (p *Pass) compute(l *layer) (waited time.Duration, err error) {
	m := p.model
	if l.mixer != nil && len(p.rows) > 0 {
		l.mixer.forward(p, m.projected, p.normalized(m.normed, l.mixerLink.read(p), l.mixerNorm), l.at.in(p))
	}
	if p.mixerErr != nil {
		err, p.mixerErr = p.mixerErr, nil
		return 0, err
	}
	p.keepNeeded(m.projected)
	if l.mixer != nil && len(p.rows) > 0 {
		p.norm(m.projected, m.projected, l.mixerOutputNorm)
		l.mixerLink.write(p, m.projected)
	}
	if l.feedForward != nil && len(p.rows) > 0 {
		waited, err = l.feedForward.forward(p, m.projected, l.feedForwardLink.read(p))
		p.norm(m.projected, m.projected, l.feedForwardOutputNorm)
		l.feedForwardLink.write(p, m.projected)
	}
	return waited, err
}

// Drop takes a segment out of the batch, between two layers. Its pages, state and job are not touched again.
func (p *Pass) Drop(dropped int) { p.Shorten(dropped, Segment{}) }

// Shorten replaces a segment with one that has only its first tokens, between two layers. A segment with a state, which
// has seen the other tokens already, can only be dropped.
func (p *Pass) Shorten(index int, shorter Segment) {
	p.segments[index] = shorter
	p.keepRows(func(segment int) (from, to int) {
		if segment == index {
			return 0, len(shorter.Tokens)
		}
		return 0, p.onDevice[segment].Rows
	})
	p.onDevice[index].Pages = shorter.Pages
	p.started = append(p.started[:0], p.rows...)
}

// keepNeeded drops the rows that need no logits, in the model's last layer, from the pass and from others.
// A mixer may call it to save work, once it has updated the pages and states. It may leave no rows.
func (p *Pass) keepNeeded(others ...device.Buffer) {
	if p.isAtLastLayer() && !p.model.layers[p.layer].needsAllRows {
		p.keepNeededRows(others...)
	}
}

func (p *Pass) keepNeededRows(others ...device.Buffer) {
	p.keepRows(func(segment int) (from, to int) {
		return p.onDevice[segment].Rows - p.segments[segment].Logits, p.onDevice[segment].Rows
	}, others...)
}

// keepRows shrinks each segment to a span of its rows, in the buffers of the pass and in those others that are not nil.
func (p *Pass) keepRows(span func(segment int) (from, to int), others ...device.Buffer) {
	p.kept = p.kept[:0]
	end := 0
	for segment := range p.onDevice {
		s := &p.onDevice[segment]
		from, to := span(segment)
		for row := end + from; row < end+to; row++ {
			p.rows[len(p.kept)] = p.rows[row]
			p.kept = append(p.kept, int32(row))
		}
		end += s.Rows
		s.Position, s.Rows = s.Position+from, to-from
	}
	p.rows = p.rows[:len(p.kept)]
	if len(p.kept) == end {
		return
	}
	if p.tableRows != nil {
		p.tableRows.Keep(p.kept)
	}
	p.model.device.Gather(p.x, p.x, p.kept)
	for _, buffers := range [...][]device.Buffer{p.angles, p.carried, others} {
		for _, buffer := range buffers {
			if buffer != nil {
				p.model.device.Gather(buffer, buffer, p.kept)
			}
		}
	}
}

// add makes each row of dst keep * dst + factor * src.
func (p *Pass) add(dst, src device.Buffer, factor, keep float32) {
	p.model.device.AddWeighted(dst, src, 1, p.repeated(factor, 1), keep)
}

// norm does nothing for weights that the model lacks.
func (p *Pass) norm(dst, src device.Buffer, weights *vector) {
	if weights != nil {
		p.model.device.RMSNorm(dst, src, weights.loaded, len(p.rows), p.model.normEpsilon)
	}
}

// normalized returns dst with the norm of src, or src itself for weights that the model lacks.
func (p *Pass) normalized(dst, src device.Buffer, weights *vector) device.Buffer {
	if weights == nil {
		return src
	}
	p.norm(dst, src, weights)
	return dst
}

type product struct {
	out     device.Buffer
	weights *matrix
}

// multiply adds biases too, and leaves out weights that the model lacks.
func (p *Pass) multiply(in device.Buffer, products ...product) {
	m, rows := p.model, len(p.rows)
	if rows == 0 {
		return
	}
	m.products = m.products[:0]
	for _, one := range products {
		if one.weights != nil {
			m.products = append(m.products, one.weights.into(one.out))
		}
	}
	m.device.MatMul(in, rows, m.products...)
	for _, one := range products {
		if one.weights != nil && one.weights.bias != nil {
			m.device.AddBias(one.out, one.weights.bias.loaded, rows)
		}
	}
}
