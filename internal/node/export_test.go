package node

import "github.com/sluice/sluice/stages"

// RefuseJobs has the model's worker announce that it has no memory for any job.
func (m *Model) RefuseJobs() { m.worker.SetLimits(stages.Limits{MemoryBytes: 1}) }

// TakeJobs undoes RefuseJobs.
func (m *Model) TakeJobs() { m.worker.SetLimits(stages.Limits{}) }
