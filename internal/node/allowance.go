package node

import (
	"cmp"

	"github.com/sluice/sluice/internal/host/memory"
)

// allowanceBytes is the process's memory for requests, until a loaded model's budget says it exactly.
func (c Config) allowanceBytes() int64 {
	if c.ExpectsModel {
		return memory.Allowance(cmp.Or(c.MemoryBytes, freeBytes()))
	}
	return memory.AllowanceWithoutWeights(freeBytes())
}

// divideAllowance gives the orchestrator, if there is one, half of the process's allowance, and returns the rest.
// Jobs that wait can so never take the memory that they need to run.
func (n *Node) divideAllowance(allowanceBytes int64) (workerBytes int64) {
	if n.Orchestrator == nil {
		return allowanceBytes
	}
	n.Orchestrator.Allowance().Resize(allowanceBytes / 2)
	return allowanceBytes / 2
}

// divideSharedAllowance is divideAllowance for several models, and returns the part of each one's worker.
func (n *Node) divideSharedAllowance(s *Shared) (workerBytes int64) {
	count := int64(len(s.models))
	if n.Orchestrator == nil || s.Beside.TotalBytes > 0 {
		return s.requestBytes / count
	}
	n.Orchestrator.Allowance().Resize(s.requestBytes - count*s.workerBytes)
	return s.workerBytes
}

func (m *Model) allowanceBytes() int64 {
	if m.Engine == nil {
		return memory.AllowanceWithoutWeights(freeBytes())
	}
	return m.Engine.Info().Budget.RequestBytes
}

// freeBytes is zero where the system does not tell, which gives the least allowance.
func freeBytes() int64 {
	bytes, _, _ := memory.Available()
	return bytes
}
