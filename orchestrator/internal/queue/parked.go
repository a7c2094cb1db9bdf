package queue

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/wait"
)

// All jobs share one stream. So a job that would hold up those of another model or ability is handed back for parkTime, and
// recalled as soon as there is room for it. Only its place stays in memory. If this process dies, JetStream delivers it again in time.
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
	mu       sync.Mutex
	leaving  map[uint64]parse.Choice      // those that are about to be handed back
	byChoice map[parse.Choice][]parkedJob // by rising sequence
	added    wait.Cond
}

type parkedJob struct {
	sequence uint64
	ackTo    string
	at       time.Time
}

// mustPark reports whether a job must be handed back to wait for its model.
func (q *Queue) mustPark(sequence uint64, job *client.Job) bool {
	choice, p := q.pipeline.Resolve(parse.ChoiceOf(job)), &q.parked
	if !q.pipeline.WouldBlock(choice) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leaving == nil {
		p.leaving, p.byChoice = map[uint64]parse.Choice{}, map[parse.Choice][]parkedJob{}
	}
	p.leaving[sequence] = choice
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
	choice, isLeaving := p.leaving[sequence]
	if !isLeaving {
		return
	}
	delete(p.leaving, sequence)
	jobs, job := p.byChoice[choice], parkedJob{sequence, ackTo, time.Now()}
	i, found := slices.BinarySearchFunc(jobs, job, func(a, b parkedJob) int { return cmp.Compare(a.sequence, b.sequence) })
	if found {
		jobs[i] = job
	} else {
		p.byChoice[choice] = slices.Insert(jobs, i, job)
	}
	p.added.Broadcast()
}

func (p *parkedJobs) choices() []parse.Choice {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.byChoice))
}

// takeFirst forgets a choice's oldest job that can still be recalled, and returns it.
func (p *parkedJobs) takeFirst(choice parse.Choice) (job parkedJob, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	jobs := p.byChoice[choice]
	i := slices.IndexFunc(jobs, func(job parkedJob) bool { return time.Since(job.at) < recallTime })
	if i < 0 {
		delete(p.byChoice, choice)
		return job, false
	}
	p.byChoice[choice] = jobs[i+1:]
	return jobs[i], true
}

// recall has a choice's next job delivered at once, and reports whether there was one.
func (q *Queue) recall(choice parse.Choice) bool {
	job, found := q.parked.takeFirst(choice)
	if found {
		_ = q.conn.Publish(job.ackTo, []byte("-NAK")) // if it is lost, the job comes after parkTime
	}
	return found
}

// recallParked recalls jobs as their models get room, until the queue closes.
func (q *Queue) recallParked() {
	p := &q.parked
	for p.added.Until(q.ctx, &p.mu, func() bool { return len(p.byChoice) > 0 }) == nil {
		pause := idlePause
		for _, choice := range p.choices() {
			if !q.pipeline.WouldBlock(choice) && q.recall(choice) {
				pause = recallPause
			}
		}
		if wait.Sleep(q.ctx, pause) != nil {
			return
		}
	}
}
