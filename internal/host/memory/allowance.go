package memory

const (
	// LeastAllowanceBytes holds a job of the largest size in both the orchestrator and a worker.
	LeastAllowanceBytes = 24 << 20
	mostAllowanceBytes  = 512 << 20
	allowanceDivisor    = 24 // requests get a 24th of a budget
)

// Allowance returns how much of a budget is for all that requests bring or produce.
func Allowance(budgetBytes int64) int64 {
	return min(max(budgetBytes/allowanceDivisor, LeastAllowanceBytes), mostAllowanceBytes)
}

// AllowanceWithoutWeights is Allowance for a process in which no model competes for the memory.
func AllowanceWithoutWeights(budgetBytes int64) int64 { return Allowance(4 * budgetBytes) }

// HeapForAllowance is what an allowance needs of the Go heap. The rest is room for garbage, so that the collector
// does not run constantly while the allowance is used up.
func HeapForAllowance(allowanceBytes int64) int64 { return allowanceBytes + allowanceBytes/2 }
