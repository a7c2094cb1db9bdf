package split

import (
	"context"
	"errors"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/stages"
)

// Lead ties a stage to the ring that p leads, so that its jobs are retried when that breaks. The stage then fails with errBroken.
func (p *Participant) Lead(spec *stages.Spec, errBroken error) {
	stage := spec.Stage
	spec.Part = string(p.Status().ID)
	spec.Stage = stages.Func(func(ctx context.Context, task *stages.Task) error {
		p.jobs.Add(1)
		defer p.jobs.Add(-1)
		err := stage.Process(ctx, task)
		if err != nil && p.engine.Err() != nil {
			return protocol.ErrPartLost.Withf("%v", err) // a spare may take this part's place
		}
		if !errors.Is(err, errBroken) {
			return err
		}
		if cause, ok := errors.AsType[*client.Error](err); ok {
			return cause // as given to Link.Close
		}
		if p.Status().Membership.Joined {
			return protocol.ErrPartLost.Withf("%v", err) // the engine was the first to know
		}
		return protocol.ErrPartLeft.Withf("%v", err) // the job came after the end, so it was not the cause
	})
}
