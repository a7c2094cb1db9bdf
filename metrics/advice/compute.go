package advice

import (
	"fmt"

	"github.com/sluice/sluice/metrics"
)

// explainCompute is for the time of a built-in stage.
func (c *inquiry) explainCompute(stage string) string {
	job := c.slowest(stage)
	replica := job.Evidence.Replicas[stage]
	if stage == encode && job.Evidence.Replicas[prefill] != "" {
		replica = "" // an image encoder has threads and memory of its own
	}
	if parts := sumNewestSplit(c.jobs); len(parts) > 1 && stage != encode {
		replica = parts[slowestOf(parts)].Replica
	}
	finding, before := c.workOf(stage), len(c.remedies)
	w := c.worker(replica)
	if w != nil && w.GPU != nil {
		c.proposeHybrid(w, "cpu")
	}
	var cores string
	if w != nil && w.GPU == nil && w.FreeCores != nil {
		cores = c.explainCores(w)
	}
	if stage != encode {
		c.proposeLayers()
	}
	if len(c.remedies) == before && cores == "" {
		cores = "That is this machine's speed, and nothing needs changing."
	}
	return sentences(finding, cores, c.slowestPart())
}

// explainCores is empty if a worker had a core for each thread, and no more.
func (c *inquiry) explainCores(w *worker) string {
	free := *w.FreeCores
	if free < min(w.Threads, w.Cores) {
		return fmt.Sprintf("Other programs were busy on the host, and left %s %d of its %d cores.", w.name, free, w.Cores)
	}
	if free <= w.Threads {
		return ""
	}
	flags, fits := w.withRoom(fmt.Sprint("--threads ", free), int64(free-w.Threads)*w.ThreadBytes)
	if fits && !c.hasSpentMemory {
		c.hasSpentMemory = true
		c.propose(Threads, "%s", c.give(w, flags))
	}
	return fmt.Sprintf("It used %d of %d free cores.", w.Threads, free)
}

// workOf says what a stage computed.
func (c *inquiry) workOf(stage string) string {
	tokens := 0
	for _, job := range c.jobs {
		switch {
		case job.Ledger[stage] == 0:
		case stage == decode:
			tokens += max(0, job.CompletionTokens-1)
		default:
			tokens += job.PromptTokens
		}
	}
	switch {
	case stage == encode:
		return "That was the arithmetic of encoding the inputs."
	case tokens == 0:
		return "That was the model's arithmetic."
	case stage == decode:
		return fmt.Sprintf("It computed %d tokens, in %s ms each.", tokens, roughly(c.ledger[decode]/float64(tokens)))
	}
	return fmt.Sprintf("It read %d tokens of prompt.", tokens)
}

// engineReplica names the worker that ran a job's model last.
func engineReplica(job *metrics.RecentRequest) string {
	for _, stage := range []string{decode, prefill, encode} {
		if replica := job.Evidence.Replicas[stage]; replica != "" {
			return replica
		}
	}
	return ""
}
