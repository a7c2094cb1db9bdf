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
	if !s.WantsHead || !m.HasPredictionHead() || len(s.Experts.Lossy()) > 0 {
		return divide(m, s, card)
	}
	trial := s
	trial.MeasuresHeadroom = false
	without, err := divide(m, trial, card)
	if err != nil {
		return without, err
	}
	reason := ""
	if obstacle := tryHead(m, trial, card, without); obstacle != nil {
		m.DropPredictionHead()
		reason = obstacle.Error()
	}
	b, err := divide(m, s, card)
	b.HasHead, b.NoHeadReason = reason == "", reason
	return b, err
}

// tryHead turns the head on, and says why it should not stay on.
func tryHead(m *model.Model, s Settings, card device.Card, without Budget) error {
	if err := m.UsePredictionHead(); err != nil {
		return err
	}
	with, err := divide(m, s, card)
	switch {
	case err != nil:
		return fmt.Errorf("with it, %w", err)
	case with.Context < without.Context-without.Context/headContextDivisor:
		return fmt.Errorf("its memory would cut the context from %d to %d tokens", without.Context, with.Context)
	case crowdsOut(with.CacheBytes, without.CacheBytes, with, without),
		crowdsOut(with.GPU.CacheBytes, without.GPU.CacheBytes, with, without):
		return errors.New("the expert cache needs its memory")
	}
	return nil
}

// crowdsOut reports whether a tier of the expert cache loses too much to the head, given its size with and without.
func crowdsOut(bytes, bytesWithout int64, with, without Budget) bool {
	if bytesWithout >= without.ExpertBytes {
		return bytes < with.ExpertBytes
	}
	return bytes < bytesWithout-bytesWithout/headCacheDivisor
}
