package orchestrator

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

const (
	// jobBytes is the orchestrator's memory for a job beyond its prompt and output: its records, and its caller's goroutine.
	jobBytes = 8 << 10
	// queuedCopies counts what the queue keeps of a running job that came in one message: that message, and the parsed job.
	queuedCopies = 2
)

var errShutdown = client.ErrShutdown.Withf("the orchestrator is stopping: send the job again")

// admitJob keeps a job's label in its request, and runs it under an id that is safe for stages.
func (o *Orchestrator) admitJob(r *request, job client.Job) error {
	job.ID = cmp.Or(job.ID, wire.NewID())
	r.id, r.batch, r.metadata = job.ID, job.Batch, job.Metadata
	runID := wire.KeyOf(job.Batch, job.ID).RunID()
	return o.admit(r, &intake.Request{ID: runID, Prompts: []client.Job{job}, Choices: 1, KeptBytes: int64(len(job.Metadata))})
}

// admit puts all of a request's jobs in the wait queue, or none. Its memory claim then covers the jobs instead of the body.
func (o *Orchestrator) admit(r *request, given *intake.Request) error {
	// The parsed prompts take at most half of what was claimed to parse them. The other half is free for their JSON.
	promptsBytes, jobsBytes := r.claim.Bytes()/2, int64(0)
	claim := func(bytes int64) error {
		jobsBytes += bytes
		return r.claimAtLeast(promptsBytes + jobsBytes)
	}
	id := cmp.Or(given.ID, wire.NewID())
	for _, prompt := range given.Prompts {
		if err := o.addChoices(r, id, prompt, given.Choices, claim); err != nil {
			return err
		}
	}
	given.Prompts = nil
	if r.origin.Queued {
		jobsBytes += queuedCopies * int64(min(r.jobs[0].encoded.sizeBytes, payloadBytes))
	}
	if err := r.claimAtLeast(given.KeptBytes + jobsBytes); err != nil {
		return err
	}
	r.claim.Adjust(given.KeptBytes + jobsBytes - r.claim.Bytes())

	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.checkAdmission(r); err != nil {
		return err
	}
	if r.onAdmit != nil {
		r.onAdmit()
	}
	o.requestCount++
	r.number, r.open = o.requestCount, len(r.jobs)
	for _, j := range r.jobs {
		o.jobs[j.ID] = j
		j.admitted = time.Now()
		j.timeline.admit(o.clock.Now())
		if !r.origin.Queued {
			o.startTimeout(j)
		}
		o.waiting.add(j)
	}
	o.schedule()
	return nil
}

// claimAtLeast lets a queued job pass, since the queue has waited for room.
func (r *request) claimAtLeast(bytes int64) error {
	if more := bytes - r.claim.Bytes(); more > 0 && !r.origin.Queued {
		if err := r.claim.Bring(more); err != nil {
			return err
		}
	}
	return nil
}

func (o *Orchestrator) checkAdmission(r *request) error {
	if o.draining {
		return errShutdown
	}
	for _, j := range r.jobs {
		if o.jobs[j.ID] != nil {
			return client.ErrIDConflict.Withf("a job with the id %s is running", cmp.Or(r.id, j.ID))
		}
	}
	if err := o.checkModel(r); err != nil {
		return err
	}
	hasSlot, hasMemory := o.waiting.jobs < o.config.QueueLimit, r.claim.MayWait()
	if r.origin.Queued || hasSlot && hasMemory {
		return nil
	}
	_, outcome := o.router.routeJob(r.jobs[0])
	switch {
	case outcome == routed && len(r.jobs) == 1:
		return nil
	case hasSlot:
		return client.ErrOverloaded.Withf(
			"other requests leave no memory for a job that must wait: try again later, or use the durable queue")
	}
	o.metrics.CountFullQueue(o.config.QueueLimit, o.waiting.jobs, len(r.jobs))
	return client.ErrOverloaded.Withf("%d jobs are waiting already: try again later, or use the durable queue", o.waiting.jobs)
}

// addChoices makes the jobs of one prompt, which share its JSON. It fixes id, seed and date, so that a retry answers the same.
func (o *Orchestrator) addChoices(r *request, id string, prompt client.Job, choices int, claim func(bytes int64) error) error {
	needs, err := o.needsOf(&prompt, r)
	if err != nil {
		return err
	}
	r.streaming = r.streaming && needs.inputs == 0 // vectors come whole
	seed := prompt.Seed
	prompt.ID, prompt.Batch, prompt.Model, prompt.Metadata, prompt.Seed = "", "", "", nil, nil
	prompt.Date = cmp.Or(prompt.Date, time.Now().Format(time.DateOnly))
	needs.footprintBytes = taskBytes + footprint.MatcherBytes(&prompt) + footprint.ScoreBytes(&prompt)
	r.priority, r.grammarBytes = prompt.Priority, footprint.GrammarBytes(&prompt)
	r.grammar = grammarKeyOf(&prompt, r)
	encoded, err := encodeJob(prompt, claim)
	if err != nil {
		return err
	}
	needs.encoded = encoded
	needs.footprintBytes += footprint.Of(encoded.settings)
	err = claim(int64(cap(encoded.settings) + choices*jobBytes))
	if errors.Is(err, client.ErrContextExceeded) && len(r.jobs)+choices > 1 { // a shorter prompt is not the remedy
		_, limitBytes := o.allowance.Bytes()
		return allowance.TooLarge("the request", limitBytes, "ask for fewer choices, send fewer prompts")
	}
	if err != nil {
		return err
	}

	for choice := range int64(choices) {
		j := &job{
			ID: id, request: r, index: len(r.jobs), encoded: encoded, needs: needs, seed: rand.Int64N(wire.MaxSeed + 1),
			date: prompt.Date, timeoutSeconds: prompt.TimeoutSeconds, streamStats: prompt.StreamStats,
			listsPrompt: prompt.Echo || prompt.PromptLogprobs != nil,
		}
		if j.index > 0 {
			j.ID += "-" + strconv.Itoa(j.index)
		}
		if seed != nil {
			j.seed = (*seed + choice) & wire.MaxSeed
		}
		r.jobs = append(r.jobs, j)
	}
	return nil
}

// needsOf checks a job, and works out what routing must know of it.
func (o *Orchestrator) needsOf(job *client.Job, r *request) (needs, error) {
	if err := job.Validate(); err != nil {
		return needs{}, err
	}
	stages, err := stageCount(o.config.Stages, job.FinalStage)
	if err != nil {
		return needs{}, err
	}
	n := needs{request: r, stages: stages, choice: parse.ChoiceOf(job), onlyTokenizes: job.Tokenize}
	if err := o.addEncoder(&n, job); err != nil {
		return needs{}, err
	}
	if !job.Tokenize { // which neither uses nor leaves any KV
		n.prefixHashes = hashPrefixes(job, r.origin.Credential)
	}
	err = o.pinToLease(&n, job.Lease)
	return n, err
}
