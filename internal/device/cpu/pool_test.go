package cpu

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"
)

// countingJob counts without atomics, so the race detector sees a task that two threads run.
type countingJob struct{ runs []int }

func (j *countingJob) run(_ *thread, from, to int) {
	for task := from; task < to; task++ {
		j.runs[task]++
	}
	if from%7 == 0 {
		runtime.Gosched()
	}
}

func TestEachTaskRunsOnce(t *testing.T) {
	for _, threads := range []int{1, 2, 3, 32, 67} {
		t.Run(fmt.Sprint(threads), func(t *testing.T) {
			var p pool
			p.open(make([]*thread, threads))
			defer p.close()
			rng := rand.New(rand.NewPCG(1, uint64(threads)))
			for i := range 200 {
				j := &countingJob{make([]int, rng.IntN(1<<rng.IntN(11)))}
				p.start(j, len(j.runs))
				if i%50 == 0 {
					time.Sleep(2 * time.Duration(p.spinTime.Load())) // The helpers end the job alone, and park.
				}
				p.join()
				if task := slices.IndexFunc(j.runs, func(runs int) bool { return runs != 1 }); task >= 0 {
					t.Fatalf("task %d of %d ran %d times", task, len(j.runs), j.runs[task])
				}
			}
		})
	}
}
