package cpu

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// spinTimePerThread gives the time for which a thread spins before it parks: about what it takes to wake them all again,
// since Go wakes one after the other. With few cores that is shorter than a read from disk, which needs one of them.
const spinTimePerThread = 25 * time.Microsecond

// besideGPUSpins multiplies that time beside a GPU. Without it, 16 threads parked after each token, and its first layers took up to 1 ms more.
const besideGPUSpins = 5

// longestRun is the most tasks that a thread takes at once.
const longestRun = 16

// job is work in numbered tasks. Results must not depend on which thread runs which, or with which others.
type job interface{ run(t *thread, from, to int) }

// pool runs a job's tasks on the calling goroutine and on its helpers. Each thread starts on a share of its own, and then
// steals from others. The caller waits for tasks and not for threads, so a helper that is asleep delays nothing.
//
// Tasks are counted on from one job to the next. So a new job resets nothing in the shares, and a helper that comes late
// finds nothing to take. Starting a job writes one cache line, and no counter is written by all threads.
type pool struct {
	threads  []*thread    // the first is the caller's
	shares   []share      // by thread
	spinTime atomic.Int64 // a time.Duration
	helpers  sync.WaitGroup
	watch    func(tasks int, elapsed time.Duration) // may be nil

	_          cacheLine
	job        job
	first, end atomic.Int64 // of the job's tasks; end is negative once the pool has stopped
	forJob     waiters

	_        cacheLine
	forTasks waiters

	// Only the caller uses these.
	_         cacheLine
	due       []int64 // by share: its done, once the job has ended
	isBusy    bool    // a job has been started, and not joined
	startedAt time.Time
}

// cacheLine keeps what one thread writes away from what the others poll. Apple's processors have lines this long, and
// Intel's fetch theirs in pairs.
type cacheLine [128]byte

// share counts the progress of one thread's part of each job.
type share struct {
	_      cacheLine
	next   atomic.Int64 // the first task that nobody has taken, or any number before the share's first
	done   atomic.Int64 // tasks that have ended, in all jobs
	doneAt atomic.Int64 // when the last one did, since startedAt; only while the pool is watched
	_      cacheLine
}

// take returns a run of the tasks from first up to end, which is empty when none is left. Long runs let the kernels
// read far ahead, and they shrink towards the end so that the threads finish together.
func (s *share) take(first, end int64) (from, to int64) {
	for first < end {
		next := s.next.Load()
		from = max(next, first)
		if from >= end {
			break
		}
		to = from + min(longestRun, (end-from+1)/2)
		if s.next.CompareAndSwap(next, to) {
			return from, to
		}
	}
	return 0, 0
}

// waiters wait by spinning, and park when that takes long.
type waiters struct {
	isAnyParked atomic.Bool
	mu          sync.Mutex
	changed     sync.Cond
}

// waitWhile returns once counter no longer holds value. Whoever changes it must then call wake.
func (w *waiters) waitWhile(counter *atomic.Int64, value int64, spinTime time.Duration) {
	for start, spun := time.Now(), time.Duration(0); spun < spinTime; spun = time.Since(start) {
		// Linux may wake a thread on this core while another core is idle. It may be the one that all the others wait for.
		if spun > spinTimePerThread {
			yieldCore()
		}
		for range 256 {
			if counter.Load() != value {
				return
			}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.isAnyParked.Store(true); counter.Load() == value; w.isAnyParked.Store(true) {
		w.changed.Wait()
	}
}

func (w *waiters) wake() {
	if w.isAnyParked.Load() {
		w.mu.Lock()
		w.isAnyParked.Store(false)
		w.mu.Unlock()
		w.changed.Broadcast()
	}
}

func (p *pool) open(threads []*thread) {
	p.threads, p.shares, p.due = threads, make([]share, len(threads)), make([]int64, len(threads))
	p.spinTime.Store(int64(spinTimePerThread) * int64(min(len(threads), runtime.NumCPU())))
	p.forJob.changed.L, p.forTasks.changed.L = &p.forJob.mu, &p.forTasks.mu
	for i := 1; i < len(threads); i++ {
		p.helpers.Go(func() { p.help(i) })
	}
}

// help steals only from the shares that are a power of two away. The caller sees to what that leaves.
func (p *pool) help(index int) {
	for end := p.end.Load(); end >= 0; end = p.end.Load() {
		first := p.first.Load() // If a later job has set it, it is not below end.
		for away := 0; away < len(p.threads) && first < end; away = max(1, 2*away) {
			p.work(p.threads[index], (index+away)%len(p.threads), first, end)
		}
		p.forJob.waitWhile(&p.end, end, time.Duration(p.spinTime.Load()))
	}
}

// shareStart returns the first of a job's tasks that is in a share.
func (p *pool) shareStart(index int, tasks int64) int64 {
	count := int64(len(p.shares))
	return (int64(index)*tasks + count - 1) / count
}

// work runs a share's tasks until none is left to take, and returns how many the share has. Holding a task keeps its job
// current, so p.job is safe to read only then.
func (p *pool) work(t *thread, index int, first, end int64) (tasks int64) {
	s, done := &p.shares[index], int64(0)
	low, high := first+p.shareStart(index, end-first), first+p.shareStart(index+1, end-first)
	for from, to := s.take(low, high); from < to; from, to = s.take(low, high) {
		p.job.run(t, int(from-first), int(to-first))
		done += to - from
	}
	if done > 0 {
		if p.watch != nil {
			s.doneAt.Store(int64(time.Since(p.startedAt)))
		}
		s.done.Add(done)
		p.forTasks.wake()
	}
	return high - low
}

// start hands a job to the helpers, and may return before it has ended. The job before it must have been joined.
func (p *pool) start(j job, tasks int) {
	if tasks == 1 {
		j.run(p.threads[0], 0, 1)
		return
	}
	if p.watch != nil {
		p.startedAt = time.Now()
	}
	p.job, p.isBusy = j, true
	p.first.Store(p.end.Load())
	p.end.Add(int64(tasks))
	p.forJob.wake()
	if len(p.threads) == 1 {
		p.join()
	}
}

// join takes part in the job that was started, if there is one, and returns once it has ended.
func (p *pool) join() {
	if !p.isBusy {
		return
	}
	first, end := p.first.Load(), p.end.Load()
	for i := range p.shares {
		p.due[i] += p.work(p.threads[0], i, first, end)
	}
	for i, due := range p.due {
		for done := p.shares[i].done.Load(); done < due; done = p.shares[i].done.Load() {
			p.forTasks.waitWhile(&p.shares[i].done, done, time.Duration(p.spinTime.Load()))
		}
	}
	p.isBusy = false
	if p.watch != nil {
		elapsed := int64(0)
		for i := range p.shares {
			elapsed = max(elapsed, p.shares[i].doneAt.Swap(0))
		}
		p.watch(int(end-first), time.Duration(elapsed))
	}
}

func (p *pool) close() {
	p.join()
	p.end.Store(-1)
	p.forJob.wake()
	p.helpers.Wait()
}
