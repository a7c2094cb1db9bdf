package advice

import (
	"fmt"
	"slices"
	"strings"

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
	if stage != decode {
		c.proposeImageTokens(stage, job)
	}
	if len(c.remedies) == before && cores == "" {
		finding = c.normal(finding)
	}
	return sentences(finding, c.once(cores), c.slowestPart())
}

// proposeImageTokens halves pictures. The limit is part of a model's fingerprint, so all workers that see them must have it.
func (c *inquiry) proposeImageTokens(stage string, job *metrics.RecentRequest) {
	e := &job.Evidence
	tokens := e.ImageTokens / max(1, e.Images)
	if !e.CanHalveImages || stage == prefill && e.ImageTokens < job.PromptTokens/2 {
		return
	}
	var changes []string
	for i := range c.Workers {
		if row := &c.Workers[i]; row.Model == job.Model && (row.Stage == encode || row.Stage == prefill) {
			if change := c.give(&worker{name: c.nameOf(row)}, fmt.Sprint("--image-max-tokens ", max(1, tokens/2))); !slices.Contains(changes, change) {
				changes = append(changes, change)
			}
		}
	}
	if len(changes) > 0 {
		c.propose(ImageTokens, "%s Pictures then take far less time, and lose some detail.", strings.Join(changes, " "))
	}
}

// explainCores is empty if a worker had a core for each thread, and no more.
func (c *inquiry) explainCores(w *worker) string {
	free := *w.FreeCores
	switch {
	case free <= 0:
		return fmt.Sprintf("Other programs competed with %s for every core.", w.name)
	case free < min(w.Threads, w.Cores):
		return fmt.Sprintf("Other programs competed with %s for %d of the %d cores.", w.name, w.Cores-free, w.Cores)
	case free <= w.Threads:
		return ""
	}
	flags, fits := w.withRoom(fmt.Sprint("--threads ", free), int64(free-w.Threads)*w.ThreadBytes)
	if fits && !c.hasSpentMemory {
		c.hasSpentMemory = true
		c.propose(Threads, "%s", c.give(w, flags))
	}
	return fmt.Sprintf("Only %d of %d free cores were used.", w.Threads, free)
}

// workOf says what a stage computed.
func (c *inquiry) workOf(stage string) string {
	tokens, images, imageTokens := 0, 0, 0
	for _, job := range c.jobs {
		images, imageTokens = images+job.Evidence.Images, imageTokens+job.Evidence.ImageTokens
		switch {
		case job.Ledger[stage] == 0:
		case stage == decode:
			tokens += max(0, job.CompletionTokens-1)
		default:
			tokens += job.PromptTokens
		}
	}
	switch {
	case stage == encode && images > 0:
		return fmt.Sprintf("It turned %s into %s.", counted(images, "picture"), counted(imageTokens, "token"))
	case stage == encode || tokens == 0:
		return "That was the model's own work."
	case stage == decode:
		pausedMS, _ := c.pausesIn(decode)
		return fmt.Sprintf("It wrote %s, at %s ms a token.", counted(tokens, "token"), roughly(max(0, c.ledger[decode]-pausedMS)/float64(tokens)))
	}
	return fmt.Sprintf("It read %s.", counted(tokens, "prompt token"))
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
