package engine

import (
	"cmp"
	"errors"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/cores"
)

// Plan returns the budget that Open would choose now, or why it would refuse, and the least memory
// with which it would start. That is zero if no amount helps. Plan needs only the file's header, and
// measures no speeds: for a GPU, it leaves the back end auto open.
func Plan(file *gguf.File, config Config) (budget Budget, leastBytes int64, err error) {
	m, sizes, err := describe(file, config)
	if err != nil {
		return Budget{}, 0, err
	}
	config.Threads = cmp.Or(config.Threads, cores.Usable())
	var h hardware
	if h.card, err = openCard(m, config.GPU); err != nil {
		return Budget{}, 0, err
	}
	defer func() { err = errors.Join(err, h.closeHardware()) }()
	starved := config
	starved.MemoryBytes = 1
	_, err = planBudget(m, sizes, starved, h.card)
	if tooLittle, ok := errors.AsType[*TooLittleMemoryError](err); ok {
		leastBytes = tooLittle.LeastBytes
	}
	budget, err = planBudget(m, sizes, config, h.card)
	return budget, leastBytes, err
}
