package orchestrator

import (
	"math"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/outputs"
)

// bytesPerVectorByte is how many times the memory of other output a vector takes, since a float has up to 16 bytes in JSON.
const bytesPerVectorByte = 2

// addEncoder puts the encoder in the route of a job that needs it.
func (o *Orchestrator) addEncoder(n *needs, job *client.Job) error {
	switch {
	case n.choice.Ability == client.Generate:
		return nil
	case o.config.Encoder == "":
		return client.ErrInvalidJob.Withf("this pipeline cannot %s: it has no stage for encoders", inWords(n.choice.Ability))
	case job.Embed != nil:
		n.stages, n.inputs = 0, len(job.Embed.Input)
	case job.Rerank != nil:
		n.stages, n.inputs = 0, len(job.Rerank.Documents)
	}
	n.encodes = !job.Tokenize // counting an image's tokens takes no encoder
	return nil
}

// takeVectors turns the data that the encoder has sent into a result's embeddings or scores.
func (j *job) takeVectors(result *client.Result) *client.Error {
	count, isScores := j.needs.inputs, j.needs.choice.Ability == client.Rerank
	if count == 0 {
		return nil
	}
	values := make([]float32, len(result.Data)/4)
	outputs.ReadFloats(values, result.Data)
	isNotFinite := func(value float32) bool { return !(math.Abs(float64(value)) <= math.MaxFloat32) }
	if len(values) == 0 || len(result.Data)%(4*count) != 0 || isScores && len(values) != count || slices.ContainsFunc(values, isNotFinite) {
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
