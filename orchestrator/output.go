package orchestrator

import (
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// output is all that a job has put out. Each attempt sends its output from the start, so what an earlier
// attempt sent is compared and not passed on again: nothing is repeated, and nothing is lost.
type output struct {
	current  client.OutputBuilder // from the running attempt
	expected client.Output        // from earlier attempts, beyond current
	logprobs intake.Logprobs      // of both, packed
	// plainBytes is the size of current and expected, and unpackedBytes that of logprobs as a slice.
	plainBytes, unpackedBytes int
}

var errDiverged = errRetryableFailure.Withf(
	"after a failover the output differed from what had been streamed: a stage is not deterministic")

// rewind prepares for a new attempt.
func (o *output) rewind() {
	o.current.Append(o.expected)
	o.expected, o.current = o.current.Output(), client.OutputBuilder{}
}

// add returns what is new in piece. Output that differs from an earlier attempt's replaces it, unless that was streamed.
func (o *output) add(piece client.Output, streamed bool) (fresh client.Output, err *client.Error) {
	fresh, differs := o.expected.Match(piece)
	if streamed && differs {
		return client.Output{}, errDiverged
	}
	if o.expected.IsEmpty() {
		o.expected = client.Output{} // frees the earlier attempts' memory
	}
	piece.Logprobs = nil
	o.current.Append(piece)
	current := o.current.Output()
	o.logprobs.Truncate(len(current.Tokens) + len(o.expected.Tokens) - len(fresh.Tokens))
	o.logprobs.Append(fresh.Logprobs)

	logprobBytes := (&client.Output{Logprobs: fresh.Logprobs}).SizeBytes()
	o.unpackedBytes += logprobBytes
	o.plainBytes += fresh.SizeBytes() - logprobBytes
	if differs {
		o.plainBytes = current.SizeBytes() + o.expected.SizeBytes()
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

// close drops what only an earlier attempt put out.
func (o *output) close(streamed bool) *client.Error {
	if streamed && !o.expected.IsEmpty() {
		return errDiverged
	}
	o.plainBytes -= o.expected.SizeBytes()
	o.expected = client.Output{}
	o.logprobs.Truncate(len(o.current.Output().Tokens))
	return nil
}
