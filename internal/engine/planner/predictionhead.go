package planner

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/model"
)

// A prediction head holds its memory whether or not its drafts gain. So it may take at most a fiftieth of an expert cache that
// is too small already, and a tenth of the context.
const headCacheDivisor, headContextDivisor = 50, 10

// Plan divides the memory. card is nil for a model on the CPU. It turns the model's prediction head on if the settings want it
// and there is memory to spare, and otherwise off.
func Plan(m *model.Model, s Settings, card device.Card) (Budget, error) {
	m.DropPredictionHead()
	without, err := divide(m, s, card)
	if err != nil || !s.WantsHead || !m.HasPredictionHead() || len(s.Experts.Lossy()) > 0 {
		return without, err
	}
	with, obstacle := divideWithHead(m, s, card, without)
	if obstacle == nil {
		with.HasHead = true
		return with, nil
	}
	m.DropPredictionHead()
	without.NoHeadReason = obstacle.Error()
	return without, nil
}

func divideWithHead(m *model.Model, s Settings, card device.Card, without Budget) (Budget, error) {
	if err := m.UsePredictionHead(); err != nil {
		return Budget{}, err
	}
	with, err := divide(m, s, card)
	switch {
	case err != nil:
		return with, fmt.Errorf("with it, %w", err)
	case with.Context < without.Context-without.Context/headContextDivisor:
		return with, fmt.Errorf("its memory would cut the context from %d to %d tokens", without.Context, with.Context)
	case crowdsOut(with.CacheBytes, without.CacheBytes, with, without),
		crowdsOut(with.GPU.CacheBytes, without.GPU.CacheBytes, with, without):
		return with, errors.New("the expert cache needs its memory")
	}
	return with, nil
}

// crowdsOut reports whether a tier of the expert cache loses too much to the head, given its size with and without.
func crowdsOut(bytes, bytesWithout int64, with, without Budget) bool {
	if bytesWithout >= without.ExpertBytes {
		return bytes < with.ExpertBytes
	}
	return bytes < bytesWithout-bytesWithout/headCacheDivisor
}
