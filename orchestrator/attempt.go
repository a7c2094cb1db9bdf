package orchestrator

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// attempt is one try at running a job, on one replica of each stage.
type attempt struct {
	id       string
	job      *job
	route    []*replica
	stages   []Stage  // by position
	held     []demand // by position: what was counted in that worker's memory
	delivery delivery
	nextSeq  int

	// What announcements have shown, by position in the route.
	progress []int64
	passed   []bool // the stage is done with the attempt
	reached  int    // the furthest stage that has had it
	// The beats at which some stage was last at work on it, and last made progress.
	workedBeat, progressBeat int
	unsent                   int   // frames that wait for their links
	askedNS                  int64 // when madeRoundTrip last began to wait for the workers' answers

	startNS, endNS int64
	useful         interval      // the time that its reports divide, once it is over
	retryReason    retryReason   // empty unless it was given up for another
	partFailure    string        // what a split model has said of the part that it lost
	reports        []sentReports // by position; nil until a stage sends any
	reportTimer    *time.Timer
}

// retryReason is why an attempt is repeated. Its value labels the retry in the metrics.
type retryReason string

const (
	workerDied      retryReason = "worker_lost"
	workerStalled   retryReason = "worker_stalled"
	workerLeft      retryReason = "worker_left"
	workerBusy      retryReason = "worker_busy"
	messageLost     retryReason = "message_lost"
	noRoomForOutput retryReason = "no_memory"
)

const (
	lossyNumerics  = "mixed_instruction_sets"
	maxLosses      = 20
	maxDetailBytes = 200
	// payloadBytes is NATS's default limit, which every frame keeps to.
	payloadBytes = 1 << 20
	// tokenJSONBytes is the most that a token id takes in a JSON array.
	tokenJSONBytes = 11
)

var errRetryableFailure = &client.Error{Code: client.ErrStageFailed.Code, Retryable: true}

func (o *Orchestrator) startAttempt(j *job, route []*replica) {
	o.waiting.remove(j)
	o.attemptCount++
	a := &attempt{
		id: o.inbox + "-" + strconv.Itoa(o.attemptCount), job: j, route: route, stages: o.router.stagesOf(j.needs),
		delivery: planDelivery(j.encoded, route), startNS: o.clock.Now(),
		progress: make([]int64, len(route)), passed: make([]bool, len(route)), workedBeat: o.beats, progressBeat: o.beats,
	}
	o.bind(a)
	steps := make([]protocol.RouteStep, 0, len(route)+1)
	for i, r := range route {
		later := a.stages[i+1 : len(route)]
		steps = append(steps, protocol.RouteStep{
			Inbox: r.worker.Inbox, Stage: r.Stage, Whole: !a.stages[i].Stream, PassesResume: i < j.needs.firstPosition(),
			Hidden:         slices.ContainsFunc(later, func(s Stage) bool { return s.HiddenStates }),
			ToolCallDeltas: !slices.ContainsFunc(later, func(s Stage) bool { return !s.ToolCallDeltas }),
			Omit:           a.delivery.omitted[i], FetchBytes: a.delivery.fetchBytes(i),
		})
	}
	steps = append(steps, protocol.RouteStep{Inbox: o.inbox})
	j.model = modelOf(route)
	o.noteRoute(j, route)
	o.startTimeout(j)
	j.output.rewind()
	j.timeline.begin(a.startNS)
	o.queueFrame(route[0].worker, a, a.delivery.taskBytes(j), func() { o.sendTask(a, steps) })
	o.sendUnsent(route[0].worker)
}

// noteRoute records a route's numerics, which a retry prefers, and its workers, which jobs with the same prefix prefer.
func (o *Orchestrator) noteRoute(j *job, route []*replica) {
	if j.timeline.firstOutputNS == 0 {
		j.needs.numerics, j.encoderNumerics, j.lossy = "", "", nil
	}
	if j.needs.encodes {
		j.encoderNumerics = cmp.Or(j.encoderNumerics, route[0].Numerics)
		if route[0].Numerics != j.encoderNumerics {
			j.lossy = []string{lossyNumerics}
		}
		route = route[1:]
	}
	for _, r := range route {
		j.needs.numerics = cmp.Or(j.needs.numerics, r.Numerics)
		hasMixedParts := r.part != nil && len(r.part.Membership.Numerics) > 1
		if hasMixedParts || r.Numerics != "" && r.Numerics != j.needs.numerics {
			j.lossy = []string{lossyNumerics}
		}
	}
	o.router.prefixes.note(j.needs.prefixHashes, route)
}

// sendTask sends an attempt's first frame.
func (o *Orchestrator) sendTask(a *attempt, steps []protocol.RouteStep) {
	j := a.job
	task := a.delivery.task(j, steps, o.prefixHint(a))
	// Tokens that do not fit in the frame are generated again, and output.add drops them as repeats.
	resume := j.output.expected.Tokens
	resume = resume[:min(len(resume), (payloadBytes-len(task)-1024)/tokenJSONBytes)]
	err := o.sendTo(a, protocol.Frame{Kind: protocol.KindData, Task: task, Resume: resume, End: true})
	if errors.Is(err, nats.ErrMaxPayload) {
		o.fail(j, client.ErrInvalidJob.Withf("the job has %d bytes, and this NATS server's max_payload is %d",
			len(task), o.conn.MaxPayload()))
	}
}

// sendTo sends a frame of an attempt to the stage at the position frame.To.
func (o *Orchestrator) sendTo(a *attempt, frame protocol.Frame) error {
	frame.Job, frame.Attempt = a.job.ID, a.id
	return o.send(a.route[frame.To].worker.Inbox, frame)
}

// retry puts an attempt's job back in the wait queue, or ends it if it has had all its attempts.
func (o *Orchestrator) retry(a *attempt, why retryReason, culprit *replica) {
	j := a.job
	if why != workerBusy {
		j.setback = setbackOf(why, culprit, a.partFailure)
	}
	switch why {
	case workerDied, workerStalled:
		j.failures++
		j.needs.avoid = culprit.worker
	case messageLost:
		j.losses++
	}
	j.timeline.isLost = why != workerStalled // a worker that stalls can still say where
	switch {
	case j.failures >= o.config.MaxAttempts && why == workerStalled:
		o.fail(j, client.ErrDeadline.Withf("stage %s made no progress for %v, in the last of %d attempts",
			culprit.Stage, o.config.StallTimeout, j.failures))
	case j.failures >= o.config.MaxAttempts:
		o.fail(j, client.ErrStageFailed.Withf("a worker of stage %s died, in the last of %d attempts: the job may be the cause",
			culprit.Stage, j.failures))
	case j.losses >= maxLosses:
		o.fail(j, errRetryableFailure.Withf("NATS lost messages in %d attempts", j.losses))
	default:
		if why != workerBusy {
			o.config.Log.Info("trying a job again", "job", j.ID, "reason", string(why),
				"stage", culprit.Stage, "replica", culprit.worker.Replica)
		}
		o.requeue(a, why)
	}
}

func setbackOf(why retryReason, culprit *replica, partFailure string) metrics.Setback {
	w := culprit.worker
	setback := metrics.Setback{Reason: string(why), Stage: culprit.Stage, Replica: w.Replica}
	if why == workerDied || why == workerLeft {
		setback.Detail = wire.Clip(cmp.Or(partFailure, w.Fault), maxDetailBytes)
	}
	return setback
}

func (o *Orchestrator) requeue(a *attempt, why retryReason) {
	a.endNS, a.retryReason = o.clock.Now(), why
	a.useful = a.job.timeline.interrupt(why == workerBusy || why == noRoomForOutput)
	o.giveUp(a)
	o.metrics.CountRetry(string(why))
	o.waiting.add(a.job)
}
