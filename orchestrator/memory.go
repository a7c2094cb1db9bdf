package orchestrator

import (
	"crypto/sha256"
	"encoding/json"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

const (
	// taskBytes is a job's memory in a worker beside its footprint: goroutines, reports and sampler.
	taskBytes = 32 << 10
	// A job over smallJobBytes is large. Large jobs together leave a quarter of a worker's memory to small ones.
	smallJobBytes = 128 << 10
	// claimStepBytes is the least by which an output's claim grows.
	claimStepBytes = 2 << 10
)

// heldMemory is what this orchestrator's jobs hold of one worker's memory.
type heldMemory struct {
	bytes, largeBytes int64
	requests          counts[*request]
	grammars          counts[grammarKey]
}

// grammarKey is the same for requests that share one grammar in a worker, such as the jobs of a file with one schema.
type grammarKey [sha256.Size]byte

// grammarKeyOf hashes all that a response_format's grammar depends on. Jobs with tools, or with an answer that has begun, are
// taken to share none with other requests.
func grammarKeyOf(job *client.Job, r *request) grammarKey {
	key := []byte(r.origin.Request)
	hasBegun := len(job.Messages) > 0 && job.Messages[len(job.Messages)-1].Role == "assistant"
	if job.ResponseFormat != nil && job.Tools == nil && job.Lease == nil && !hasBegun {
		key, _ = json.Marshal([]any{ // the job is valid
			r.origin.Credential, job.User, job.CacheSalt, job.ResponseFormat, job.ToolChoice, job.ParallelToolCalls,
			job.Raw, len(job.Prompt.Tokens) > 0, job.ChatTemplateKwargs, job.ReasoningEffort,
			r.grammarBytes, // which white space changes; the last job must give back what the first has counted
		})
	}
	return sha256.Sum256(key)
}

// demand is a job's memory in one worker.
type demand struct {
	request        *request // whose grammar the job may share with others
	footprintBytes int64
}

// on returns the job's demand in one worker, or with a nil worker in one that gets all of it.
func (n *needs) on(w *worker) demand {
	d := demand{n.request, n.footprintBytes}
	if n.encoded != nil {
		d.footprintBytes += n.encoded.footprintOn(w)
	}
	return d
}

func (d demand) isLarge() bool { return d.footprintBytes+d.request.grammarBytes > smallJobBytes }

// extraBytes is what one more job would take.
func (h *heldMemory) extraBytes(d demand) int64 {
	if h.grammars[d.request.grammar] > 0 {
		return d.footprintBytes
	}
	return d.footprintBytes + d.request.grammarBytes
}

// count adds a job's memory with a change of +1, and removes it with -1.
func (h *heldMemory) count(d demand, change int) {
	bytes := int64(change) * d.footprintBytes
	before := len(h.grammars)
	h.requests.add(d.request, change)
	h.grammars.add(d.request.grammar, change)
	grammarBytes := int64(len(h.grammars)-before) * d.request.grammarBytes
	h.bytes += bytes + grammarBytes
	if d.isLarge() {
		h.largeBytes += bytes
	}
	if d.request.grammarBytes > smallJobBytes {
		h.largeBytes += grammarBytes
	}
}

// mostJobBytes is the most memory that one job may take on a worker whose MemoryBytes is set.
func (w *worker) mostJobBytes() int64 { return w.MemoryBytes - w.MemoryBytes/4 }

// hasMemory reports whether a worker can hold one more job. Orchestrators divide its memory evenly.
func (rt *router) hasMemory(w *worker, job *needs) bool {
	if w.MemoryBytes == 0 || job.request == nil {
		return true
	}
	d := job.on(w)
	held, extra := &w.held, w.held.extraBytes(d)
	limit := w.MemoryBytes / int64(len(rt.peers)+1)
	isOfBatch := d.request.origin.Queued || d.request.priority > 0 || held.requests[d.request] > 0
	switch {
	case extra > w.mostJobBytes():
		return false
	case held.bytes == 0:
		return true
	case held.largeBytes > 0 && isOfBatch && d.isLarge(), d.request.origin.Queued && !d.isLarge():
		return held.bytes+extra <= limit/2 // bulk work leaves half for a large interactive job
	case d.isLarge() && held.largeBytes > 0 && held.largeBytes+extra > limit-limit/4:
		return false
	}
	return held.bytes+extra <= limit
}

// failIfTooLarge fails a job if some stage has no worker that could ever hold it.
func (o *Orchestrator) failIfTooLarge(j *job) {
	for _, stage := range o.router.stagesOf(j.needs) {
		var mostBytes int64
		if !slices.ContainsFunc(o.workers, func(w *worker) bool {
			if r := w.replica(stage.Name); r == nil || !j.needs.allows(r) {
				return false
			}
			mostBytes = max(mostBytes, w.mostJobBytes())
			return w.MemoryBytes == 0 || j.needs.on(w).footprintBytes+j.request.grammarBytes <= w.mostJobBytes()
		}) {
			what := "in stage " + stage.Name + ", the job"
			if j.request.grammarBytes > j.needs.on(nil).footprintBytes {
				o.fail(j, allowance.TooLarge(what, mostBytes, "send a smaller schema, or fewer tools"))
			} else {
				o.fail(j, allowance.PromptTooLarge(what, mostBytes))
			}
			return
		}
	}
}

// claimOutput makes the request's claim cover so many bytes of the job's output.
func (j *job) claimOutput(bytes int64) *client.Error {
	if bytes <= j.claimedBytes {
		return nil
	}
	more := max(bytes-j.claimedBytes, claimStepBytes)
	err := j.request.claim.Produce(more)
	if err == nil {
		j.claimedBytes += more
	}
	return err
}

// reserve claims reserveBytes for a job whose output ran out of memory in an earlier attempt, and reports whether the job may
// start. If only streamed jobs run, none will free output memory, so the claim is forced beyond the allowance.
func (o *Orchestrator) reserve(j *job) bool {
	if j.claimOutput(j.reserveBytes) == nil {
		return true
	}
	for _, a := range o.attempts {
		if !a.job.request.streaming {
			return false
		}
	}
	j.request.claim.Adjust(j.reserveBytes - j.claimedBytes)
	j.claimedBytes = j.reserveBytes
	return true
}

// requeueForMemory drops the output of a job that has run out of memory and requeues it, or returns false. A streamed job cannot
// start over. Nor can one of several in a request, since two requests could then wait for each other's memory.
func (o *Orchestrator) requeueForMemory(a *attempt) bool {
	j, r := a.job, a.job.request
	_, limit := o.allowance.Bytes()
	if r.streaming || len(r.jobs) > 1 || j.reserveBytes >= limit/2 {
		return false
	}
	j.reserveBytes = min(2*j.outputBytes(), limit/2)
	o.requeue(a, noRoomForOutput)
	j.dropOutput()
	return true
}

// dropOutput starts a job afresh.
func (j *job) dropOutput() {
	r := j.request
	r.claim.Adjust(-j.claimedBytes)
	j.output, j.outputTokens, j.claimedBytes, j.lossy, j.needs.numerics = output{}, 0, 0, nil, ""
	r.fingerprint, r.hasOutput = fingerprint{}, false
}
