package model

import (
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/moe"
)

// computeRouted takes the rows of m.normed through the experts in m.chosen, each as soon as the cache has
// it, into m.expertOutputs. meanwhile runs once the experts are asked for, and must leave those three alone.
func (m *Model) computeRouted(activation device.Activation, meanwhile func()) (waited time.Duration, err error) {
	return m.routed.Compute(moe.Layer{Routing: m.chosen, In: m.normed, Out: m.expertOutputs, Activation: activation}, meanwhile)
}

// ExpertBiasBytes is the part of WeightBytes that a CPU needs a copy of, to compute experts beside a GPU.
func (m *Model) ExpertBiasBytes() (total int64) {
	for _, l := range m.layers[m.Range.First:m.Range.End] {
		for _, bias := range l.expertBiases {
			if bias != nil {
				total += 4 * int64(bias.tensor.Values())
			}
		}
	}
	return total
}
