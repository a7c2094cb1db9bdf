package engine

import (
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/engine/model"
)

// maxSamplers run at once. Each may need several times the memory of its logits, which comes out of the heap's share.
const maxSamplers = 8

// deliver hands outputs to their calls: the calls in parallel, and each one's outputs in order.
func (b *batch) deliver(outputs []model.Output) {
	if b.samplers == 1 || outputs[0].Segment == outputs[len(outputs)-1].Segment {
		b.deliverInOrder(outputs)
		return
	}
	var group errgroup.Group
	group.SetLimit(b.samplers)
	for first, end := 0, 1; end <= len(outputs); end++ {
		if end == len(outputs) || outputs[end].Segment != outputs[first].Segment {
			own := outputs[first:end]
			group.Go(func() error {
				b.deliverInOrder(own)
				return nil
			})
			first = end
		}
	}
	_ = group.Wait()
}

func (b *batch) deliverInOrder(outputs []model.Output) {
	for _, o := range outputs {
		c := b.calls[o.Segment]
		if c == nil {
			continue
		}
		if len(c.duplicates) > 0 {
			copied := o
			copied.Logits = make([]float32, len(o.Logits))
			for _, d := range c.duplicates {
				copy(copied.Logits, o.Logits) // consume may change the logits
				d.consumeLogits(copied)
			}
		}
		c.consumeLogits(o)
	}
}
