package sampling

import "math"

// penalties lowers the logits of tokens that were seen. A nil one does nothing.
type penalties struct {
	repetition, presence, frequency float64
	window, added                   int32 // tokens: the last that repetition counts, or 0, and all so far

	seen  []seenToken
	index map[int32]int // into seen
}

type seenToken struct {
	token    int32
	answered int32   // times in the answer
	last     int32   // its latest place among the added tokens, from 1
	logit    float32 // as it was before apply
}

func newPenalties(settings Settings, prompt, answer []int32) *penalties {
	p := &penalties{
		repetition: settings.RepetitionPenalty, presence: settings.PresencePenalty, frequency: settings.FrequencyPenalty,
		window: int32(settings.RepetitionWindow), index: map[int32]int{},
	}
	if p.repetition == 0 {
		p.repetition = 1
	}
	if p.repetition == 1 && p.presence == 0 && p.frequency == 0 {
		return nil
	}
	if p.repetition != 1 {
		for _, token := range prompt {
			p.add(token, 0)
		}
	}
	for _, token := range answer {
		p.add(token, 1)
	}
	return p
}

func (p *penalties) add(token, answered int32) {
	if p == nil {
		return
	}
	i, ok := p.index[token]
	if !ok {
		i = len(p.seen)
		p.index[token] = i
		p.seen = append(p.seen, seenToken{token: token})
	}
	p.added++
	p.seen[i].answered += answered
	p.seen[i].last = p.added
}

func (p *penalties) apply(logits []float32) {
	if p == nil {
		return
	}
	for i := range p.seen {
		seen := &p.seen[i]
		seen.logit = logits[seen.token]
		logit := float64(seen.logit)
		if math.IsInf(logit, 0) {
			continue
		}
		switch {
		case p.window > 0 && p.added-seen.last >= p.window:
		case logit > 0:
			logit /= p.repetition
		default:
			logit *= p.repetition
		}
		if seen.answered > 0 {
			logit -= p.presence + p.frequency*float64(seen.answered)
		}
		// An extreme penalty must not look like a broken model.
		logits[seen.token] = float32(min(max(logit, -math.MaxFloat32), math.MaxFloat32))
	}
}

func (p *penalties) undo(logits []float32) {
	if p == nil {
		return
	}
	for _, seen := range p.seen {
		logits[seen.token] = seen.logit
	}
}
