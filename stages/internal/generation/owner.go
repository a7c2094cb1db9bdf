package generation

import (
	"fmt"

	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/stages"
)

// Owner describes a task's job to the engine.
func Owner(task *stages.Task) rank.Owner {
	job, origin := task.Job(), task.Origin()
	return rank.Owner{
		Tenant:  fmt.Sprintf("%q %q %q", origin.Credential, job.User, job.CacheSalt),
		Request: origin.Request, Queued: origin.Queued, Priority: job.Priority, IsLease: job.Lease != nil,
	}
}
