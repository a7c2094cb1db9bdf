package sampling

import (
	"cmp"
	"math"
)

// penalties lowers the logits of tokens that were seen. The zero value does nothing.
type penalties struct {
	repetition, presence, frequency float64
	window, added                   int32 // how many of the last tokens repetition counts (0 is all), and tokens so far

	seen  []seenToken
	index map[int32]int // into seen
}

type seenToken struct {
	token    int32
	answered int32   // times in the answer
	last     int32   // its latest position among the added tokens, from 1
	logit    float32 // as it was before apply
}

func newPenalties(settings Settings, prompt, answer []int32) penalties {
	p := penalties{
		repetition: cmp.Or(settings.RepetitionPenalty, 1), presence: settings.PresencePenalty, frequency: settings.FrequencyPenalty,
		window: int32(settings.RepetitionWindow), index: map[int32]int{},
	}
	if p.repetition == 1 && p.presence == 0 && p.frequency == 0 {
		return penalties{}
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
	if p.index == nil {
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
	for i := range p.seen {
		seen := &p.seen[i]
		seen.logit = logits[seen.token]
		logit := float64(seen.logit)
		if math.IsInf(logit, 0) {
			continue
		}
		inWindow := p.window <= 0 || p.added-seen.last < p.window
		if inWindow && logit > 0 {
			logit /= p.repetition
		} else if inWindow {
			logit = float64(logit * p.repetition)
		}
		if seen.answered > 0 {
			logit -= p.presence + float64(p.frequency*float64(seen.answered))
		}
		// An extreme penalty must not look like a broken model.
		logits[seen.token] = float32(min(max(logit, -math.MaxFloat32), math.MaxFloat32))
	}
}

func (p *penalties) undo(logits []float32) {
	for _, seen := range p.seen {
		logits[seen.token] = seen.logit
	}
}
