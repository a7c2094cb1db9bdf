package orchestrator

import (
	"encoding/json"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// output is all that a job has produced. Each attempt sends its output from the start, so what an earlier attempt sent is
// compared and not passed on again: nothing is repeated, and nothing is lost.
type output struct {
	current  outputs.Builder // from the running attempt
	expected client.Output   // from earlier attempts, beyond current
	logprobs intake.Logprobs // of both, packed
	// plainBytes is the size of current and expected, and unpackedBytes that of logprobs as a slice.
	plainBytes, unpackedBytes int
}

// eventBytes is the memory of an event beside its output, and statsBytes that of the figures in it.
const eventBytes, statsBytes = 320, 2 << 10

var errDiverged = errRetryableFailure.Withf(
	"after a failover the output differed from what had been streamed: a stage is not deterministic")

var errFragments = client.ErrStageFailed.Withf(
	"tool_call_deltas are out of order, or differ from the whole call: a stage that changes a call must not pass its fragments on")

// rewind prepares for a new attempt.
func (o *output) rewind() {
	o.current.Append(o.expected)
	o.expected, o.current = o.current.Output(), outputs.Builder{}
}

// add returns what is new in piece. Output that differs from an earlier attempt's replaces it, unless that was streamed.
func (o *output) add(piece client.Output, streamed bool) (fresh client.Output, err *client.Error) {
	fresh, differs := outputs.Consume(&o.expected, piece)
	if streamed && differs {
		return client.Output{}, errDiverged
	}
	if o.expected.IsEmpty() {
		o.expected = client.Output{} // frees the earlier attempts' memory
	}
	piece.Logprobs = nil
	o.current.Append(piece)
	current := o.current.Output()
	if !outputs.FragmentsAgree(&current, &piece) {
		return client.Output{}, errFragments
	}
	o.logprobs.Truncate(len(current.Tokens) + len(o.expected.Tokens) - len(fresh.Tokens))
	o.logprobs.Append(fresh.Logprobs)

	logprobBytes := outputs.SizeBytes(&client.Output{Logprobs: fresh.Logprobs})
	o.unpackedBytes += logprobBytes
	o.plainBytes += outputs.SizeBytes(&fresh) - logprobBytes
	if differs {
		o.plainBytes = outputs.SizeBytes(&current) + outputs.SizeBytes(&o.expected)
	}
	if o.plainBytes+o.unpackedBytes > wire.MaxOutputBytes {
		return client.Output{}, client.ErrStageFailed.Withf("the output is over the limit of %d bytes", wire.MaxOutputBytes)
	}
	return fresh, nil
}

// memoryBytes is what the output takes until the caller has it: as it is here, as a result, and as JSON.
func (o *output) memoryBytes(keepsPacked bool) int64 {
	bytes := 3*o.plainBytes + o.logprobs.SizeBytes()
	if !keepsPacked {
		bytes += 2 * o.unpackedBytes
	}
	return int64(bytes)
}

// outputBytes is memoryBytes for the kind of output that the job has.
func (j *job) outputBytes() int64 {
	if j.needs.inputs > 0 {
		return int64(j.output.plainBytes/4) * j.request.valueBytes()
	}
	return j.output.memoryBytes(j.request.keepsPacked)
}

// close ends the output, and drops what an earlier attempt produced beyond this one. It fails if that was streamed.
func (o *output) close(streamed bool) *client.Error {
	if streamed && !o.expected.IsEmpty() {
		return errDiverged
	}
	o.plainBytes -= outputs.SizeBytes(&o.expected)
	o.expected = client.Output{}
	o.logprobs.Truncate(len(o.current.Output().Tokens))
	return nil
}

// addOutput adds a frame to the job's output, within the allowance, and streams what is new.
func (o *Orchestrator) addOutput(a *attempt, frame *protocol.Frame, arrivedNS int64) *client.Error {
	j, r := a.job, a.job.request
	fresh, err := j.output.add(frame.Output, r.streaming)
	if r.streaming && r.keepsPacked {
		j.output.logprobs.Truncate(0) // the events carry them, so the result need not
	}
	if err == nil && frame.End {
		err = j.output.close(r.streaming)
	}
	if err == nil && j.needs.inputs > 0 {
		err = j.claimVectors()
	} else if err == nil {
		err = j.claimOutput(j.outputBytes())
	}
	if err != nil || fresh.IsEmpty() {
		return err
	}
	r.hasOutput = true // no other model may finish the answer
	if !j.needs.onlyTokenizes && j.needs.inputs == 0 {
		j.timeline.output(arrivedNS)
		j.outputTokens += len(fresh.Tokens)
		o.metrics.CountOutput(len(fresh.Tokens))
	}
	if r.streaming {
		return o.stream(a, fresh, frame.Reports)
	}
	return nil
}

// stream adds output to the request's events, from which the caller's goroutine takes it.
func (o *Orchestrator) stream(a *attempt, fresh client.Output, reports []json.RawMessage) *client.Error {
	j, r := a.job, a.job.request
	for piece := range outputs.Split(fresh) {
		delta := client.Delta{Type: wire.TypeDelta, ID: j.ID, Seq: j.nextSeq}
		outputs.SetDelta(&delta, piece)
		bytes := int64(eventBytes + outputs.SizeBytes(&piece))
		if j.streamStats {
			delta.Stats = o.snapshot(a, reports)
			bytes += statsBytes
		}
		if err := r.claim.Produce(bytes); err != nil {
			return err
		}
		r.events = append(r.events, intake.Event{Job: j.index, Model: modelOf(a.route), Delta: delta})
		r.eventBytes += bytes
		j.nextSeq++
	}
	wait.Signal(r.wake)
	return nil
}
