package orchestrator

import (
	"cmp"
	"slices"
)

// waitQueue holds the jobs that wait for workers, by request, in the order in which they get them.
type waitQueue struct {
	requests []*request
	// jobs counts those that wait, and queued those of them that are from the durable queue.
	jobs, queued int
}

// compareRank puts direct requests before queued ones, and then a lower priority first.
func compareRank(a, b *request) int {
	switch {
	case a.origin.Queued == b.origin.Queued:
		return cmp.Compare(a.priority, b.priority)
	case a.origin.Queued:
		return 1
	}
	return -1
}

// compareRequests lets requests of one rank take turns: first the one with the fewest jobs under way, and then the oldest.
func compareRequests(a, b *request) int {
	return cmp.Or(compareRank(a, b), cmp.Compare(a.bound, b.bound), cmp.Compare(a.number, b.number))
}

// update runs change, which alters a request's waiting or bound jobs, and then moves the request to its new place.
func (q *waitQueue) update(r *request, change func()) {
	if i, found := slices.BinarySearchFunc(q.requests, r, compareRequests); found {
		q.requests = slices.Delete(q.requests, i, i+1)
	}
	before := len(r.waiting)
	change()
	q.jobs += len(r.waiting) - before
	if r.origin.Queued {
		q.queued += len(r.waiting) - before
	}
	if len(r.waiting) > 0 {
		i, _ := slices.BinarySearchFunc(q.requests, r, compareRequests)
		q.requests = slices.Insert(q.requests, i, r)
	}
}

// add keeps a request's jobs in their order, so one that is tried again goes first.
func (q *waitQueue) add(j *job) {
	r := j.request
	i, _ := slices.BinarySearchFunc(r.waiting, j, func(a, b *job) int { return cmp.Compare(a.index, b.index) })
	q.update(r, func() { r.waiting = slices.Insert(r.waiting, i, j) })
}

func (q *waitQueue) remove(j *job) {
	r := j.request
	q.update(r, func() { r.waiting = slices.DeleteFunc(r.waiting, func(other *job) bool { return other == j }) })
	j.noWorkerBeats, j.dividingBeats = 0, 0
}
