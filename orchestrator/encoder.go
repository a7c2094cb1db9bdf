package orchestrator

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/floats"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

// The memory for one value of a vector, until the caller has it.
const (
	// packedValueBytes is for a reply that is written vector by vector: 4 bytes as data, the slack of its buffer, and 4 as a float.
	packedValueBytes = 10
	// resultValueBytes is for a result that becomes JSON as a whole, in which a float has up to 16 bytes.
	resultValueBytes = 24
)

// addEncoder puts the encoder in the route of a job that needs it.
func (o *Orchestrator) addEncoder(n *needs, job *client.Job) error {
	switch {
	case n.choice.Ability == client.Generate:
		return nil
	case o.config.Encoder == "":
		return client.ErrInvalidJob.Withf("this pipeline cannot %s: it has no stage for encoders", inWords(n.choice.Ability))
	case job.Embed != nil:
		n.stages, n.inputs, n.dimensions = 0, len(job.Embed.Input), job.Embed.Dimensions
	case job.Rerank != nil:
		n.stages, n.inputs = 0, len(job.Rerank.Documents)
	}
	n.encodes = !job.Tokenize // counting an image's tokens takes no encoder
	return nil
}

func (r *request) valueBytes() int64 {
	if r.keepsPacked {
		return packedValueBytes
	}
	return resultValueBytes
}

// checkVectors refuses a job whose vectors could never fit in memory, as soon as a worker has told their length.
func (o *Orchestrator) checkVectors(j *job) *client.Error {
	if j.needs.choice.Ability != client.Embed || j.vectorsFit {
		return nil
	}
	name, length := o.router.nameFor(j.needs.choice), 0
	for r := range o.kinds {
		if r.Model == name {
			length = max(length, r.VectorLength)
		}
	}
	length = min(length, cmp.Or(j.needs.dimensions, length))
	if length == 0 {
		return nil
	}
	roomBytes := max(0, j.request.claim.MostToProduce()-claimStepBytes)
	if most := roomBytes / j.request.valueBytes() / int64(length); most < int64(j.needs.inputs) {
		return client.ErrInvalidJob.Withf("embed.input has %d texts, and the server's memory holds the vectors of %d: "+
			"send at most that many at a time, or %s", j.needs.inputs, most, allowance.Remedy)
	}
	j.vectorsFit = true
	return nil
}

// claimVectors makes the request's claim cover the vectors or scores that have come so far.
func (j *job) claimVectors() *client.Error {
	err := j.claimOutput(j.outputBytes())
	if err != nil && !err.Retryable { // from a worker that does not announce their length
		return client.ErrInvalidJob.Withf("the vectors of %d texts do not fit in the server's memory: "+
			"send fewer at a time, or %s", j.needs.inputs, allowance.Remedy)
	}
	return err
}

// takeVectors turns the data that the encoder has sent into a result's embeddings or scores.
func (j *job) takeVectors(result *client.Result) *client.Error {
	count, isScores := j.needs.inputs, j.needs.choice.Ability == client.Rerank
	if count == 0 {
		return nil
	}
	values := make([]float32, len(result.Data)/4)
	floats.Read(values, result.Data)
	if len(values) == 0 || len(result.Data)%(4*count) != 0 || isScores && len(values) != count || !floats.AreFinite(values) {
		return client.ErrStageFailed.Withf("the encoder's %d bytes are not finite numbers for %d inputs", len(result.Data), count)
	}
	result.Data = nil
	if isScores {
		result.Scores = values
	} else {
		result.Embeddings = slices.Collect(slices.Chunk(values, len(values)/count))
	}
	return nil
}
