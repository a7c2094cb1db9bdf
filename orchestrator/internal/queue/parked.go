package queue

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/wait"
)

// All jobs share one stream. So a job that would hold up those of other models is handed back for parkTime, and recalled as soon
// as its own model has room. Only its place stays in memory. If this process dies, JetStream delivers it again in time.
const (
	parkTime = 30 * time.Second
	// After recallTime a job is left to JetStream, which may give it to another orchestrator.
	recallTime = parkTime - 2*time.Second
	// recallPause lets a recalled job arrive before its model's room is looked at again.
	recallPause = 2 * time.Millisecond
	idlePause   = 20 * time.Millisecond
)

// parkedJobs are the jobs that this process has handed back because of their models. The consumer's MaxAckPending bounds them.
type parkedJobs struct {
	mu      sync.Mutex
	leaving map[uint64]string      // the models of those that are about to be handed back
	byModel map[string][]parkedJob // by rising sequence
	added   wait.Cond
}

type parkedJob struct {
	sequence uint64
	ackTo    string
	at       time.Time
}

// mustPark reports whether a job must be handed back to wait for its model.
func (q *Queue) mustPark(sequence uint64, job *client.Job) bool {
	model, p := q.pipeline.ModelOf(job), &q.parked
	if !q.pipeline.WouldBlock(model) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leaving == nil {
		p.leaving, p.byModel = map[uint64]string{}, map[string][]parkedJob{}
	}
	p.leaving[sequence] = model
	return true
}

func (p *parkedJobs) isLeaving(sequence uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, isLeaving := p.leaving[sequence]
	return isLeaving
}

// confirm notes where to recall a job that has been handed back, if it was for its model.
func (p *parkedJobs) confirm(sequence uint64, ackTo string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	model, isLeaving := p.leaving[sequence]
	if !isLeaving {
		return
	}
	delete(p.leaving, sequence)
	jobs, job := p.byModel[model], parkedJob{sequence, ackTo, time.Now()}
	i, found := slices.BinarySearchFunc(jobs, job, func(a, b parkedJob) int { return cmp.Compare(a.sequence, b.sequence) })
	if found {
		jobs[i] = job
	} else {
		p.byModel[model] = slices.Insert(jobs, i, job)
	}
	p.added.Broadcast()
}

func (p *parkedJobs) models() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.byModel))
}

// takeFirst forgets a model's oldest job that can still be recalled, and returns it.
func (p *parkedJobs) takeFirst(model string) (job parkedJob, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	jobs := p.byModel[model]
	i := slices.IndexFunc(jobs, func(job parkedJob) bool { return time.Since(job.at) < recallTime })
	if i < 0 {
		delete(p.byModel, model)
		return job, false
	}
	p.byModel[model] = jobs[i+1:]
	return jobs[i], true
}

// recall has a model's next job delivered at once, and reports whether there was one.
func (q *Queue) recall(model string) bool {
	job, found := q.parked.takeFirst(model)
	if found {
		_ = q.conn.Publish(job.ackTo, []byte("-NAK")) // if it is lost, the job comes after parkTime
	}
	return found
}

// recallParked recalls jobs as their models get room, until the queue closes.
func (q *Queue) recallParked() {
	p := &q.parked
	for p.added.Until(q.ctx, &p.mu, func() bool { return len(p.byModel) > 0 }) == nil {
		pause := idlePause
		for _, model := range p.models() {
			if !q.pipeline.WouldBlock(model) && q.recall(model) {
				pause = recallPause
			}
		}
		if wait.Sleep(q.ctx, pause) != nil {
			return
		}
	}
}
