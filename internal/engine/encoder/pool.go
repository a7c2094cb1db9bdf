package encoder

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/kernels"
)

// An encoder keeps its turn for as long as it has waited for it, within these bounds. It so gets half of the time beside an engine,
// whose turns are far longer than one call of RunTasks.
const leastTurn, mostTurn = 10 * time.Millisecond, 250 * time.Millisecond

// Pool is the [Threads] of one encoder, which take turns with the other devices of the process. Only Progress is safe for
// concurrent use.
type Pool struct {
	isa     kernels.ISA
	threads int
	turns   cpu.Turns

	device  *cpu.Device // nil until the first Run, and after Close
	turnEnd time.Time   // zero without the turn
	waited  time.Duration
	calls   atomic.Int64
}

// NewPool starts no thread yet. An empty isa is the best that the CPU has.
func NewPool(isa string, threads int, turns cpu.Turns) (*Pool, error) {
	chosen, err := kernels.ChooseISA(isa)
	return &Pool{isa: chosen, threads: threads, turns: turns}, err
}

func poolLimits() device.Limits {
	return device.Limits{InputRows: 1, InputCols: 1, ExpertRows: 1, ExpertCols: 1}
}

// Bytes is the memory that the threads take.
func (p *Pool) Bytes() int64 { return cpu.ScratchBytes(poolLimits(), p.threads) }

// Run calls work, which may use the pool as its Threads. It returns how long that waited for turns.
func (p *Pool) Run(work func() error) (waited time.Duration, err error) {
	if p.device == nil {
		if p.device, err = cpu.New(p.isa, p.threads, poolLimits()); err != nil {
			return 0, err
		}
	}
	p.waited = 0
	defer p.endTurn()
	err = work()
	return p.waited, err
}

// Threads implements Threads.
func (p *Pool) Threads() int { return p.threads }

// RunTasks implements Threads.
func (p *Pool) RunTasks(tasks int, do func(core *kernels.Core, task int)) {
	if since := time.Now(); since.After(p.turnEnd) {
		p.endTurn()
		p.turns.Take()
		waited := time.Since(since)
		p.waited += waited
		p.turnEnd = time.Now().Add(min(max(waited, leastTurn), mostTurn))
	}
	p.device.RunTasks(tasks, do)
	p.calls.Add(1)
}

func (p *Pool) endTurn() {
	if !p.turnEnd.IsZero() {
		p.turnEnd = time.Time{}
		p.turns.End()
	}
}

// Progress grows while the pool computes.
func (p *Pool) Progress() int64 { return p.calls.Load() }

// Close stops the threads. The pool can run again.
func (p *Pool) Close() error {
	d := p.device
	if d == nil {
		return nil
	}
	p.device = nil
	return d.Close()
}
