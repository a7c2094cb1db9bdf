package advice

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/sluice/sluice/metrics"
)

// mostQueueLimit is the default of --queue-limit. A longer line would only make its jobs time out.
const mostQueueLimit = 1024

// explainOverload is for requests that never became jobs, and so have no ledger.
func (p *Pipeline) explainOverload() []Item {
	o := p.Overload
	if o.Requests == 0 {
		return nil
	}
	finding := "The server has lately refused " + counted(int(o.Requests), "request") + " as overloaded"
	if o.AtQueueLimit < (o.Requests+1)/2 {
		return []Item{{Finding, finding + ", for lack of memory or connections. Each caller's error says which."}}
	}
	finding += ", since it lets only " + counted(o.QueueLimit, "job") + " wait."
	if o.QueueLimit >= mostQueueLimit {
		return []Item{{Finding, finding + " Add workers, or send bulk work through the durable queue."}}
	}
	limit := min(mostQueueLimit, 1<<bits.Len64(uint64(min(max(o.Jobs, int64(o.QueueLimit)), mostQueueLimit))))
	return []Item{{Finding, finding}, {QueueLimit, fmt.Sprintf("Restart the server with `--queue-limit %d` to let them wait instead.", limit)}}
}

func (c *inquiry) explainRetry() string {
	job := c.slowest(metrics.LedgerRetry)
	s := job.Evidence.Setback
	who := fmt.Sprintf("Worker %s, which ran %s,", printable(s.Replica), s.Stage)
	if s.Reason == "worker_left" {
		// The job outlasted the timeout that the worker had, so this one is longer.
		c.propose(DrainTimeout, "Start workers with `--drain-timeout %.0fs`, so that such a job can end before they stop.",
			max(30, math.Ceil(2*job.TotalMS/1000)))
	}
	switch {
	case s.Detail != "":
		return fmt.Sprintf("%s could not go on: %s.", who, printable(s.Detail))
	case s.Reason == "worker_left":
		return who + " was stopped before it had finished."
	case s.Reason == "worker_lost":
		return who + " fell silent: it crashed, was killed or frozen, or lost its link to NATS."
	case s.Reason == "worker_stalled":
		return who + " was alive but made no progress."
	case s.Reason == "message_lost":
		return fmt.Sprintf("NATS lost a message to or from worker %s, which ran %s.", printable(s.Replica), s.Stage)
	}
	return "An attempt failed, and its work was done again."
}

// explainWithPause is explain, for an entry that may hold a pause. What the rest of its time was matters only if that is the larger part.
func (c *inquiry) explainWithPause(entry string) string {
	sumMS, longestMS := c.pausesIn(entry)
	if sumMS < leastShare*c.ledger[entry] {
		return c.explain(entry)
	}
	c.isTroubled = true
	finding := fmt.Sprintf("Output stood still for %s in one pause: look for a stopped process, or a host that swapped or slept.",
		duration(longestMS))
	if sumMS >= c.ledger[entry]/2 {
		return finding
	}
	return sentences(c.explain(entry), finding)
}

func (c *inquiry) pausesIn(entry string) (sumMS, longestMS float64) {
	for i := range c.jobs {
		if job := &c.jobs[i]; job.Evidence.PauseMS > 0 && entryOfPause(job) == entry {
			sumMS, longestMS = sumMS+job.Evidence.PauseMS, max(longestMS, job.Evidence.PauseMS)
		}
	}
	return sumMS, longestMS
}

// entryOfPause returns the largest entry that can grow after the first output. It is empty if that has a measured cause.
func entryOfPause(job *metrics.RecentRequest) (largest string) {
	for entry, ms := range job.Ledger {
		switch entry {
		case metrics.LedgerQueue, metrics.LedgerModelWait, metrics.LedgerPreprocess, metrics.LedgerRetry, prefill, encode:
		default:
			if ms >= job.Evidence.PauseMS/2 && ms > job.Ledger[largest] {
				largest = entry
			}
		}
	}
	if e := &job.Evidence; largest == metrics.LedgerBatchWait && (e.KVWantedTokens > 0 || e.Rival.Job != "" || e.HadCompany) {
		return ""
	}
	return largest
}
