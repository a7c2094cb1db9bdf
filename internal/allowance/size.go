package allowance

const (
	// LeastBytes holds a job of the largest size in both the orchestrator and a worker.
	LeastBytes  = 24 << 20
	mostBytes   = 512 << 20
	budgetParts = 24
)

// Of returns the allowance of a process with that memory budget.
func Of(budgetBytes int64) int64 { return min(max(budgetBytes/budgetParts, LeastBytes), mostBytes) }

// WithoutWeights is Of for a process in which no model competes for the memory.
func WithoutWeights(budgetBytes int64) int64 { return Of(4 * budgetBytes) }

// HeapBytes is what an allowance needs of the Go heap. The rest is room for garbage, so that the collector rests
// while the allowance is used up.
func HeapBytes(allowanceBytes int64) int64 { return allowanceBytes + allowanceBytes/2 }
