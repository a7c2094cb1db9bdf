package aggregate

import (
	"time"

	"github.com/sluice/sluice/metrics"
)

const (
	overloadedCode = "overloaded"
	// overloadLifetime is how long after its last refusal an overload counts as over.
	overloadLifetime = 5 * time.Minute
)

// CountFullQueue says that a request is about to be refused because too many jobs are waiting. [Aggregator.CountRefusal] counts it too.
func (a *Aggregator) CountFullQueue(limit, waitingJobs, itsJobs int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	overload := a.continueOverload()
	overload.AtQueueLimit++
	overload.QueueLimit, overload.Jobs = limit, max(overload.Jobs, int64(waitingJobs))+int64(itsJobs)
}

// continueOverload returns the overload to which a refusal belongs now. The caller holds the lock.
func (a *Aggregator) continueOverload() *metrics.Overload {
	a.overload = a.presentOverload()
	a.overload.Last = a.now().UTC()
	return &a.overload
}

// presentOverload is called with the lock held.
func (a *Aggregator) presentOverload() metrics.Overload {
	if a.now().Sub(a.overload.Last) > overloadLifetime {
		return metrics.Overload{}
	}
	return a.overload
}

func sumOverloads(snapshots []*snapshot) (sum metrics.Overload) {
	for _, s := range snapshots {
		sum.Requests += s.Overload.Requests
		sum.AtQueueLimit += s.Overload.AtQueueLimit
		sum.Jobs = max(sum.Jobs, s.Overload.Jobs)
		sum.QueueLimit = max(sum.QueueLimit, s.Overload.QueueLimit)
		if s.Overload.Last.After(sum.Last) {
			sum.Last = s.Overload.Last
		}
	}
	return sum
}
