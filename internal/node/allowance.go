package node

import (
	"cmp"

	"github.com/sluice/sluice/internal/memory"
)

// ExpectModel keeps the orchestrator to its part of a memory budget while the model loads. Zero is the free memory.
func (n *Node) ExpectModel(budgetBytes int64) {
	n.divide(memory.Allowance(cmp.Or(budgetBytes, freeBytes())))
}

// divide gives the orchestrator, if there is one, half of the process's allowance, and returns the worker's part.
// Jobs that wait can so never take the memory that they need to run.
func (n *Node) divide(allowanceBytes int64) (workerBytes int64) {
	if n.Orchestrator == nil {
		return allowanceBytes
	}
	n.Orchestrator.Allowance().Resize(allowanceBytes / 2)
	return allowanceBytes / 2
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
