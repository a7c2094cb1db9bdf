package memory

const (
	// LeastAllowanceBytes holds a job of the largest size in both the orchestrator and a worker.
	LeastAllowanceBytes = 24 << 20
	mostAllowanceBytes  = 512 << 20
	allowanceDivisor    = 24 // requests get a 24th of a budget
	// Of what a budget has beyond its whole model and ampleBytes, requests may get an eighth, up to mostSpareBytes.
	ampleBytes, spareDivisor, mostSpareBytes = 1 << 30, 8, 1 << 30
)

// Allowance returns how much of a budget is for all that requests bring or produce.
func Allowance(budgetBytes int64) int64 {
	return min(max(budgetBytes/allowanceDivisor, LeastAllowanceBytes), mostAllowanceBytes)
}

// AllowanceBeside is Allowance, or more if the budget holds all of a model with much to spare. A laptop can then take the largest
// jobs with a small model, and a model that is larger than memory loses no expert to them.
func AllowanceBeside(budgetBytes, modelBytes int64) int64 {
	return max(Allowance(budgetBytes), min((budgetBytes-modelBytes-ampleBytes)/spareDivisor, mostSpareBytes))
}

// AllowanceWithoutWeights is Allowance for a process in which no model competes for the memory.
func AllowanceWithoutWeights(budgetBytes int64) int64 { return Allowance(4 * budgetBytes) }

// HeapForAllowance is what an allowance needs of the Go heap. The rest is room for garbage, so that the collector
// does not run constantly while the allowance is used up.
func HeapForAllowance(allowanceBytes int64) int64 { return allowanceBytes + allowanceBytes/2 }
