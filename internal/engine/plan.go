package engine

import (
	"cmp"
	"errors"

	"github.com/sluice/sluice/internal/gguf"
	"github.com/sluice/sluice/internal/model"
)

// Plan returns the budget that Open would choose now, or why it would refuse, and the least memory
// with which it would start. That is zero if no amount helps. Plan needs only the file's header.
func Plan(file *gguf.File, config Config) (budget Budget, leastBytes int64, err error) {
	if err := config.validate(); err != nil {
		return Budget{}, 0, err
	}
	m, err := model.Describe(file)
	if err != nil {
		return Budget{}, 0, err
	}
	config.Threads = cmp.Or(config.Threads, DefaultThreads())
	starved := config
	starved.MemoryBytes = 1
	_, err = planBudget(m, starved)
	if tooLittle, ok := errors.AsType[*TooLittleMemoryError](err); ok {
		leastBytes = tooLittle.LeastBytes
	}
	budget, err = planBudget(m, config)
	return budget, leastBytes, err
}
