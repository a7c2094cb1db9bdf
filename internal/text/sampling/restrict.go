package sampling

import (
	"math"
	"math/bits"
)

// restrict returns the logits with the bias added, and with -Inf for each token that is suppressed, held back or not
// allowed. It changes a copy.
func (s *Sampler) restrict(logits []float32, allowed []uint64, heldBack []int32, buffers *scratch) []float32 {
	if allowed == nil && len(s.settings.Bias)+len(s.settings.Suppressed)+len(heldBack) == 0 {
		return logits
	}
	buffers.restricted = append(buffers.restricted[:0], logits...)
	logits = buffers.restricted
	for token, bias := range s.settings.Bias {
		if int(token) < len(logits) {
			logits[token] += float32(bias)
		}
	}
	never := float32(math.Inf(-1))
	for _, tokens := range [...][]int32{s.settings.Suppressed, heldBack} {
		for _, token := range tokens {
			if int(token) < len(logits) {
				logits[token] = never
			}
		}
	}
	for from := 0; allowed != nil && from < len(logits); from += 64 {
		var word uint64 // a model may have more logits than tokens
		if from/64 < len(allowed) {
			word = allowed[from/64]
		}
		block := logits[from:min(from+64, len(logits))]
		if word == 0 {
			for i := range block {
				block[i] = never
			}
			continue
		}
		for banned := ^word; bits.TrailingZeros64(banned) < len(block); banned &= banned - 1 {
			block[bits.TrailingZeros64(banned)] = never
		}
	}
	return logits
}
