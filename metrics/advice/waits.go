package advice

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/sluice/sluice/metrics"
)

// mostBatch is the largest --max-batch that direct jobs gain from. Beyond it a step is bound by arithmetic, so more jobs only share it.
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
		return "Other jobs held all the memory for requests, which is a share of the server's memory."
	}
	return "Other jobs were ahead in line, and no worker was full for long."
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
	finding := fmt.Sprintf("Stage %s on %s was full: it runs %s at a time, and %d wanted it.", h.Stage, name, counted(h.Slots, "job"), h.Jobs)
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
		c.propose(AddWorker, "%s", c.addMachine(stages, w.row.Model))
	}
	return finding + " The machine is the limit."
}

// proposeMaxBatch looks for the largest batch that the jobs would fill, and that every part can hold with its KV.
// The flag also limits the jobs of a batch from the queue, so it is never less than what those have now.
func (c *inquiry) proposeMaxBatch(workers []*worker, h metrics.Holdup, job *metrics.RecentRequest) bool {
	if c.hasSpentMemory {
		return true // the batch can wait for the next advice
	}
	tokens := int64(job.PromptTokens + job.CompletionTokens)
	if h.Slots >= mostBatch {
		return false
	}
	least := max(2, h.Slots+1, workers[0].MaxQueued)
sizes:
	for batch := 1 << bits.Len(uint(max(least, min(mostBatch, h.Jobs))-1)); batch >= least; batch /= 2 {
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
			c.propose(MaxBatch, "%s More jobs then run at once.", strings.Join(changes, " "))
			return true
		}
	}
	return false
}

func (c *inquiry) explainBatchWait() string {
	job := c.witness(metrics.LedgerBatchWait, func(job *metrics.RecentRequest) bool { return job.Evidence.KVWantedTokens > 0 })
	if job == nil {
		c.proposeLayers()
		return sentences(c.explainRival(), c.slowestPart())
	}
	wanted := job.Evidence.KVWantedTokens
	finding := fmt.Sprintf("The KV cache was full, so jobs took turns. Together they needed room for %s.", counted(int(wanted), "token"))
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

// explainRival is for a wait for the engine that no lack of KV explains.
func (c *inquiry) explainRival() string {
	job := c.witness(metrics.LedgerBatchWait, func(job *metrics.RecentRequest) bool { return job.Evidence.Rival.Job != "" })
	if job == nil {
		return "That was the wait for a turn on the worker. No long prompt or batch accounts for it."
	}
	rival := job.Evidence.Rival
	name, w := rival.Replica, c.worker(rival.Replica)
	if w != nil {
		name = w.name
	}
	if rival.IsQueued {
		return fmt.Sprintf("A batch from the durable queue, with job %s, shared %s. Run batches at quiet times.", rival.Job, name)
	}
	if w != nil && c.URL != "" && w.row.Layers == "" {
		// The router keeps a job's stages in one process, so a worker for prefill alone would get nothing while this one has decode too.
		stages := "--stage " + prefill
		if slices.ContainsFunc(c.Workers, func(row metrics.Worker) bool { return row.Replica == rival.Replica && row.Stage == decode }) {
			stages += "," + decode
		}
		c.propose(SpreadPrompts, "New jobs go to the least busy worker. %s", c.addMachine(stages, w.row.Model))
	}
	prompt := "a long prompt"
	if rival.PromptTokens > 0 {
		prompt = "a prompt of " + counted(rival.PromptTokens, "token")
	}
	return fmt.Sprintf("Meanwhile %s was reading %s, for job %s.", name, prompt, rival.Job)
}

func (c *inquiry) explainModelWait() string {
	for _, replica := range c.slowest(metrics.LedgerModelWait).Evidence.Replicas {
		// The first load may be yet to be announced.
		if w := c.worker(replica); w != nil && w.engine.Share != nil && w.engine.Share.TakesTurns && c.hasTakenTurns(w) {
			return sentences("The models take turns in memory.", c.proposeShares(w, w.engine.Share.AllLoadedBytes, ""))
		}
	}
	return c.normal("The model was loaded for its first job.")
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
		return "That was messages between the stages."
	}
	edge := job.Evidence.Handoff
	from, to := c.worker(edge.FromReplica), c.worker(edge.ToReplica)
	finding := fmt.Sprintf("%s went from one stage to the next through %s.", size(edge.SizeBytes), edge.Transport)
	if edge.FromLayers != "" {
		finding = fmt.Sprintf("Every token travels between the model's parts, through %s.", edge.Transport)
	}
	if edge.IsFetch() {
		finding = fmt.Sprintf("%s of the prompt's KV came from another worker through %s, which spared computing it.",
			size(edge.SizeBytes), edge.Transport)
	}
	if from == nil || to == nil {
		return finding
	}
	if from.row.Host != to.row.Host {
		return finding + " They are on different hosts, so only a faster link would help."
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
