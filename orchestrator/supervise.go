package orchestrator

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// These count beats. A beat is one wire.BeatInterval in which the orchestrator's own heartbeat came back through NATS.
const (
	// Once no stage has worked on an attempt for quietBeats, a further beat counts only if all its workers answered a clock
	// frame.
	quietBeats = 2
	// After lostBeats in which no stage works on an attempt, a message counts as lost.
	lostBeats = int(wire.MemberSilence) + 1
	// A worker's clock is sampled every clockBeats (10 s).
	clockBeats = 25
)

// beatsIn is a number of beats that spans at least d, wherever between two beats it starts.
func beatsIn(d time.Duration) int { return wire.BeatsIn(d) + 1 }

func (o *Orchestrator) sendBeat(beat protocol.Beat) {
	beat.Version, beat.Inbox = protocol.Version, o.inbox
	message, _ := json.Marshal(beat)                      // strings and booleans cannot fail
	_ = o.conn.Publish(o.prefix.Orchestrators(), message) // the next follows soon
}

func (o *Orchestrator) handleBeat(message []byte) {
	beat, ok := protocol.DecodeBeat(message)
	if !ok {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case beat.Inbox == o.inbox:
		// Beats that were held up arrive together, and count as one.
		if !beat.Hello && !beat.Extra && time.Since(o.lastBeat) > wire.BeatInterval/2 {
			o.lastBeat = time.Now()
			o.beats++
			o.checkTimeouts()
		}
	case beat.Gone:
		delete(o.peers, beat.Inbox)
	default:
		if _, known := o.peers[beat.Inbox]; !known {
			o.sendBeat(protocol.Beat{Extra: true}) // so that a new orchestrator learns of this one at once
			if mismatch := beat.Mismatch(); mismatch != "" {
				o.config.Log.Warn("orchestrators of two versions share the jobs, and each needs workers of its own", "reason", mismatch)
			}
		}
		o.peers[beat.Inbox] = o.beats
	}
}

// checkTimeouts drops the members that have gone silent, and retries or fails the jobs that have waited too long.
func (o *Orchestrator) checkTimeouts() {
	maps.DeleteFunc(o.peers, func(_ string, heardBeat int) bool { return wire.MemberSilence.Reached(heardBeat, o.beats) })
	for _, w := range slices.Clone(o.workers) {
		if wire.MemberSilence.Reached(w.heardBeat, o.beats) {
			o.removeWorker(w, workerDied)
			continue
		}
		if w.clock.WantsSample() || o.beats%clockBeats == 0 {
			o.sendClockFrame(w)
		}
		o.retryUnsent(w)
	}
	o.expireParts()
	for _, a := range o.attempts {
		o.checkProgress(a)
	}
	o.expireUnroutable()
	o.markUnpaired()
	o.schedule()
}

// reconcile compares a replica's announcement with the attempts that are bound to it.
func (o *Orchestrator) reconcile(r *replica, number int) {
	held := make(map[string]bool, len(r.Working)+len(r.Waiting))
	r.foreign = 0
	for _, id := range slices.AppendSeq(slices.Clip(r.Waiting), maps.Keys(r.Working)) {
		held[id] = true
		if !strings.HasPrefix(id, o.inbox) {
			r.foreign++
		} else if o.attempts[id] == nil {
			for _, position := range o.positionsOf(number) { // the first cancel may have been lost
				_ = o.send(r.worker.Inbox, protocol.Frame{Kind: protocol.KindCancel, Attempt: id, To: position})
			}
		}
	}
	for a := range r.attempts {
		id, position := a.id, slices.Index(a.route, r)
		a.passed[position] = !held[id] && position < a.reached
		if held[id] {
			a.reached = max(a.reached, position)
		}
		if progress, working := r.Working[id]; working {
			a.workedBeat = o.beats
			if progress != a.progress[position] {
				a.progress[position], a.progressBeat = progress, o.beats
			}
		}
	}
}

// positionsOf lists where the stage with a number may stand in a route.
func (o *Orchestrator) positionsOf(number int) []int {
	switch {
	case o.config.Encoder == "":
		return []int{number}
	case number == len(o.config.Stages):
		return []int{0}
	}
	return []int{number, number + 1}
}

// checkProgress repeats an attempt that nobody works on, or that does not progress.
func (o *Orchestrator) checkProgress(a *attempt) {
	if o.beats-a.workedBeat >= quietBeats && !o.madeRoundTrip(a) {
		a.workedBeat++ // this beat does not count: what the stages wait for may be on a slow link
	}
	switch {
	case a.unsent > 0:
		a.workedBeat, a.progressBeat = o.beats, o.beats
	case o.beats-a.workedBeat >= lostBeats:
		isSilent := func(r *replica) bool { return r.worker.heardBeat < a.workedBeat+lostBeats-1 }
		if i := slices.IndexFunc(a.route, func(r *replica) bool { return r.worker.lost != "" }); i >= 0 {
			o.retry(a, a.route[i].worker.lost, a.route[i])
		} else if !slices.ContainsFunc(a.route, isSilent) {
			// Every worker has just said that it is not working on the attempt. While one is silent, wait: it may be dead.
			o.retry(a, messageLost, a.route[a.reached])
		}
	case o.beats-a.progressBeat > beatsIn(o.config.StallTimeout):
		i := slices.IndexFunc(a.route, func(r *replica) bool { _, working := r.Working[a.id]; return working })
		if i >= 0 {
			o.retry(a, workerStalled, a.route[i])
		}
	}
}

// expireUnroutable ends the jobs that have waited too long for a stage to have any worker.
func (o *Orchestrator) expireUnroutable() {
	for _, r := range slices.Clone(o.waiting.requests) {
		j := r.waiting[0]
		_, outcome := o.router.route(j.needs)
		switch {
		case outcome != noWorker:
			j.noWorkerBeats, j.dividingBeats = 0, 0
		case r.origin.Queued:
			o.restartOnAnotherModel(j)
		default:
			o.countBeatWithoutWorker(j)
		}
	}
}

// countBeatWithoutWorker fails a direct job whose time is up. While its model's layers are divided, it waits as for a cold start.
func (o *Orchestrator) countBeatWithoutWorker(j *job) {
	if o.router.isDividing(j.needs) {
		j.dividingBeats++
	} else {
		j.noWorkerBeats++
	}
	timeout := o.noWorkerTimeout(j)
	if j.noWorkerBeats < beatsIn(timeout) {
		timeout = max(timeout, o.config.ColdStartTimeout)
	}
	if j.noWorkerBeats+j.dividingBeats >= beatsIn(timeout) {
		o.fail(j, client.ErrNoWorker.Withf("after %v, %s", timeout, o.router.whyNoRoute(j.needs)))
	}
}

// restartOnAnotherModel starts a queued job afresh if only workers of another model are left. It would
// otherwise wait for ever, and nobody has seen its output so far.
func (o *Orchestrator) restartOnAnotherModel(j *job) {
	if !o.router.lacksWorkers(j) {
		o.config.Log.Info("starting a job afresh: no workers have the model that began it", "job", j.ID)
		j.dropOutput()
	}
}
