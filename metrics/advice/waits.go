package advice

import (
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/sluice/sluice/metrics"
)

// mostBatch is the largest --max-batch that is advised. Beyond it a step is bound by arithmetic, so more jobs only share it.
const mostBatch = 128

func (c *inquiry) explainQueue() string {
	heldBy := func(cause string) *metrics.RecentRequest {
		return c.witness(metrics.LedgerQueue, func(job *metrics.RecentRequest) bool { return job.Evidence.Holdup.Cause == cause })
	}
	if job := heldBy(metrics.HoldupSlots); job != nil && job.Evidence.Holdup.Replica != "" {
		return c.explainSlots(job)
	}
	if heldBy(metrics.HoldupWorker) != nil {
		return "A stage had no worker in that time."
	}
	if heldBy(metrics.HoldupMemory) != nil {
		return "Other jobs held the memory that is set aside for requests, which grows with the budget."
	}
	return "No worker was found to be full: the wait was for a stage's turn, behind other jobs."
}

func (c *inquiry) explainSlots(job *metrics.RecentRequest) string {
	h := job.Evidence.Holdup
	for _, other := range c.jobs {
		if held := other.Evidence.Holdup; held.Replica == h.Replica && held.Slots == h.Slots {
			h.Jobs = max(h.Jobs, held.Jobs)
		}
	}
	workers, name := c.withParts(h.Replica), h.Replica
	if len(workers) > 0 {
		name = workers[0].name
	}
	finding := fmt.Sprintf("Stage %s on %s was full: it runs %d at a time, and %d jobs wanted it.", h.Stage, name, h.Slots, h.Jobs)
	switch {
	case !isBuiltIn(h.Stage):
		return finding + " Start another copy of your program for it."
	case len(workers) == 0 || h.Jobs <= h.Slots:
		return finding
	case h.Stage == decode && (workers[0].MaxBatch == 0 || c.proposeMaxBatch(workers, h, job)): // zero until the model is loaded
		return finding
	}
	if w := workers[0]; c.URL != "" && w.row.Layers == "" {
		stages := "--stage " + encode
		if h.Stage != encode {
			stages = "--stage " + prefill + "," + decode
		}
		c.propose(AddWorker, "%s", sentences("On another machine, run "+c.workerCommand(stages, w.row.Model)+".", c.reachFromAfar()))
	}
	return finding + " The machine is the limit."
}

// proposeMaxBatch looks for the largest batch that the jobs would fill, and that every part can hold with its KV.
func (c *inquiry) proposeMaxBatch(workers []*worker, h metrics.Holdup, job *metrics.RecentRequest) bool {
	if c.hasSpentMemory {
		return true // the batch can wait for the next advice
	}
	tokens := int64(job.PromptTokens + job.CompletionTokens)
sizes:
	for batch := min(mostBatch, 1<<bits.Len(uint(max(1, h.Jobs)-1))); batch > max(1, h.Slots); batch /= 2 {
		var changes []string
		for _, w := range workers {
			if w.MaxBatch == 0 || w.MaxBatch >= batch {
				continue
			}
			jobs, kvBytes := int64(batch-w.MaxBatch), max(0, int64(min(batch, h.Jobs))*tokens-w.KVTokens)*w.KVTokenBytes
			extraBytes := jobs * w.JobBytes
			if w.GPU == nil {
				extraBytes += kvBytes
			}
			flags, fits := w.withRoom(fmt.Sprint("--max-batch ", batch), extraBytes)
			if !fits || w.GPU != nil && jobs*w.GPU.JobBytes+kvBytes > w.GPU.SlackBytes {
				continue sizes
			}
			changes = append(changes, c.give(w, flags))
		}
		if len(changes) > 0 {
			c.hasSpentMemory = true
			c.propose(MaxBatch, "%s Jobs then start sooner, and share each step.", strings.Join(changes, " "))
			return true
		}
	}
	return false
}

func (c *inquiry) explainBatchWait() string {
	job := c.witness(metrics.LedgerBatchWait, func(job *metrics.RecentRequest) bool { return job.Evidence.KVWantedTokens > 0 })
	if job == nil {
		c.proposeLayers()
		return sentences("The engine was at work on other jobs, such as their prompts, and no limit was reached.", c.slowestPart())
	}
	wanted := job.Evidence.KVWantedTokens
	finding := fmt.Sprintf("KV ran out, so jobs waited or were preempted: together they wanted room for %d tokens.", wanted)
	var changes []string
	for _, w := range c.withParts(job.Evidence.KVReplica) {
		// Sequences go on growing after the shortage, so they get twice as much.
		budgetBytes := w.budgetFor(2 * wanted * w.KVTokenBytes)
		switch {
		case w.KVTokens >= 2*wanted:
		case w.GPU != nil:
			return sentences(finding, c.proposeVRAM(w, false))
		case w.engine.Share != nil:
			return sentences(finding, c.proposeShares(w, w.engine.Share.AllLoadedBytes+wanted*2*w.KVTokenBytes, ""))
		case !w.canHold(budgetBytes):
			return sentences(finding, w.hostIsFull())
		case budgetBytes > w.MemoryBytes:
			changes = append(changes, c.giveMemory(w, w.memoryFlag(budgetBytes)))
		}
	}
	if len(changes) > 0 && !c.hasSpentMemory {
		c.hasSpentMemory = true
		c.propose(KVMemory, "%s", strings.Join(changes, " "))
	}
	return finding
}

func (c *inquiry) explainModelWait() string {
	for _, replica := range c.slowest(metrics.LedgerModelWait).Evidence.Replicas {
		// The first load may be yet to be announced.
		if w := c.worker(replica); w != nil && w.engine.Share != nil && w.engine.Share.TakesTurns && c.hasTakenTurns(w) {
			return sentences("The models take turns in memory.", c.proposeShares(w, w.engine.Share.AllLoadedBytes, ""))
		}
	}
	return "The model was loaded for its first job. Nothing needs changing."
}

// hasTakenTurns reports whether one of the models in a worker's process has been unloaded.
func (c *inquiry) hasTakenTurns(w *worker) bool {
	process := strings.TrimSuffix(w.row.Replica, w.row.Model)
	for _, row := range c.Workers {
		if e := row.Engine; e != nil && e.Share != nil && strings.HasPrefix(row.Replica, process) {
			if e.Share.Loads > 1 || e.Share.Loads == 1 && !e.Share.Loaded {
				return true
			}
		}
	}
	return false
}

// proposeShares gives a budget, and maybe another flag, to a process with several models. It returns a finding if it cannot.
func (c *inquiry) proposeShares(w *worker, budgetBytes int64, flag string) string {
	flags := sentences(w.memoryFlag(roundUp(budgetBytes)), flag)
	switch {
	case !w.canHold(roundUp(budgetBytes)):
		return w.hostIsFull()
	case flags != "" && !c.hasSpentMemory:
		c.hasSpentMemory = true
		c.propose(ModelMemory, "%s All its models then stay in memory.", c.giveMemory(w, flags))
	}
	return ""
}

func (c *inquiry) explainTransfer() string {
	job := c.witness(metrics.LedgerTransfer, func(job *metrics.RecentRequest) bool { return job.Evidence.Handoff != nil })
	if job == nil {
		return "That was messages between the stages, and no hand-off was copied."
	}
	edge := job.Evidence.Handoff
	from, to := c.worker(edge.FromReplica), c.worker(edge.ToReplica)
	finding := fmt.Sprintf("A hand-off of %s was copied through %s.", size(edge.SizeBytes), edge.Transport)
	if edge.FromLayers != "" {
		finding = fmt.Sprintf("Every token crosses each hop between the model's parts, and the slowest went through %s.", edge.Transport)
	}
	if from == nil || to == nil {
		return finding
	}
	if from.row.Host != to.row.Host {
		return finding + " Its ends are on different hosts, so only a faster link would help."
	}
	var changes []string
	for _, w := range []*worker{from, to} {
		if isSame := from.row == to.row; w.Transfer == "nats" || w.Transfer != "" && isSame {
			changes = append(changes, c.give(w, "--transfer auto"))
			if isSame {
				break
			}
		}
	}
	if len(changes) > 0 {
		c.propose(Transfer, "%s", strings.Join(changes, " "))
	}
	return finding
}

func (c *inquiry) explainRetry() string {
	job := c.slowest(metrics.LedgerRetry)
	switch reason := job.Evidence.RetryReason; reason {
	case "worker_left":
		// The job outlasted the timeout that the worker had, so this one is longer.
		c.propose(DrainTimeout, "Start workers with `--drain-timeout %.0fs`, so that such a job can end before they stop.",
			max(30, math.Ceil(2*job.TotalMS/1000)))
		return "A worker was stopped before it had finished, and the work was done again."
	case "":
		return "An attempt failed, and the work was done again. The log says why."
	default:
		return fmt.Sprintf("An attempt failed (%s), and the work was done again. The workers' logs say why.", reason)
	}
}
