package cpu

import (
	"sync"
	"sync/atomic"
	"time"
)

// spinTime outlasts the gaps between the operations of a forward pass. It is shorter than a read from
// disk, which needs the core more than a thread that waits for it.
const spinTime = 50 * time.Microsecond

// longestRun is the most tasks that a thread takes at once.
const longestRun = 16

// job is work in numbered tasks. Results must not depend on which thread runs which, or with which others.
type job interface{ run(t *thread, from, to int) }

// pool runs a job's tasks on the calling goroutine and on its helpers. Each thread starts on a range of
// its own, and then steals from the ends of the others.
// The caller waits for tasks and not for threads, so a helper that is asleep delays nothing.
type pool struct {
	threads []*thread // the first is the caller's
	helpers sync.WaitGroup
	job     job

	_          cacheLine
	generation atomic.Int64 // counts jobs; negative once closed
	_          cacheLine
	unfinished atomic.Int64
	_          cacheLine
}

// cacheLine keeps what one thread writes away from what the others poll.
type cacheLine [64]byte

// taskRange is the tasks that a thread has left: from the low 32 bits of bounds up to the high 32.
type taskRange struct {
	_      cacheLine
	bounds atomic.Uint64
	_      cacheLine
}

// take returns a run of tasks, which is empty when none is left. Long runs let the kernels read far
// ahead, and they shrink towards the end so that the threads finish together.
func (s *taskRange) take(isOwner bool) (from, to int) {
	for {
		bounds := s.bounds.Load()
		from, to = int(uint32(bounds)), int(bounds>>32)
		count := min(longestRun, (to-from+1)/2)
		switch {
		case count == 0:
			return 0, 0
		case isOwner && s.bounds.CompareAndSwap(bounds, bounds+uint64(count)):
			return from, from + count
		case !isOwner && s.bounds.CompareAndSwap(bounds, bounds-uint64(count)<<32):
			return to - count, to
		}
	}
}

// sleeper waits by spinning, and parks when that takes long.
type sleeper struct {
	isParked atomic.Bool
	wakeUp   chan struct{}
}

// waitWhile returns once counter no longer holds value. Whoever changes it must then call wake.
func (s *sleeper) waitWhile(counter *atomic.Int64, value int64) {
	for start := time.Now(); time.Since(start) < spinTime; {
		for range 256 {
			if counter.Load() != value {
				return
			}
		}
	}
	for s.isParked.Store(true); counter.Load() == value; s.isParked.Store(true) {
		<-s.wakeUp
	}
	s.isParked.Store(false)
}

func (s *sleeper) wake() {
	if s.isParked.Load() && s.isParked.Swap(false) {
		select {
		case s.wakeUp <- struct{}{}:
		default:
		}
	}
}

func (p *pool) start(threads []*thread) {
	p.threads = threads
	for i, t := range threads {
		t.wakeUp = make(chan struct{}, 1)
		if i > 0 {
			p.helpers.Go(func() { p.help(i) })
		}
	}
}

func (p *pool) help(index int) {
	for seen := p.generation.Load(); seen >= 0; seen = p.generation.Load() {
		p.work(index)
		p.threads[0].wake()
		p.threads[index].waitWhile(&p.generation, seen)
	}
}

// work runs tasks until none is left to take. Holding a task keeps its job current, so p.job is safe to
// read only then.
func (p *pool) work(index int) {
	done := int64(0)
	for i := range p.threads {
		owner := p.threads[(index+i)%len(p.threads)]
		for from, to := owner.take(i == 0); from < to; from, to = owner.take(i == 0) {
			p.job.run(p.threads[index], from, to)
			done += int64(to - from)
		}
	}
	if done > 0 {
		p.unfinished.Add(-done)
	}
}

func (p *pool) run(j job, tasks int) {
	if tasks == 1 {
		j.run(p.threads[0], 0, 1)
		return
	}
	p.job = j
	p.unfinished.Store(int64(tasks))
	for i, t := range p.threads {
		t.bounds.Store(uint64(i*tasks/len(p.threads)) | uint64((i+1)*tasks/len(p.threads))<<32)
	}
	p.publish(p.generation.Load() + 1)
	p.work(0)
	for left := p.unfinished.Load(); left > 0; left = p.unfinished.Load() {
		p.threads[0].waitWhile(&p.unfinished, left)
	}
}

func (p *pool) publish(generation int64) {
	p.generation.Store(generation)
	for _, t := range p.threads[1:] {
		t.wake()
	}
}

func (p *pool) stop() {
	p.publish(-1)
	p.helpers.Wait()
}
