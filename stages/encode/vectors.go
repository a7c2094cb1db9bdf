package encode

import (
	"context"
	"math"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/floats"
	"github.com/sluice/sluice/stages"
)

// checkJob refuses a job that a model with this ability, and with vectors of this length, cannot do.
func checkJob(job *client.Job, ability client.Ability, dimensions int) error {
	switch {
	case job.Needs() != ability:
		return client.ErrInvalidJob.Withf("the model on this worker can only %s", ability)
	case job.Embed != nil && job.Embed.Dimensions > dimensions:
		return client.ErrInvalidJob.Withf("embed.dimensions must be at most the model's %d (found %d)", dimensions, job.Embed.Dimensions)
	}
	return nil
}

// sendVectors sends the results of the job's next inputs.
func sendVectors(ctx context.Context, task *stages.Task, vectors [][]float32) error {
	var data []byte
	for _, vector := range vectors {
		if embed := task.Job().Embed; embed != nil && embed.Dimensions > 0 {
			vector = normalize(vector[:embed.Dimensions])
		}
		data = floats.Append(data, vector)
	}
	return task.Send(ctx, stages.Chunk{Data: data})
}

// normalize scales a vector to length 1, in place.
func normalize(vector []float32) []float32 {
	const leastLength = 1e-12 // as in PyTorch
	squares := 0.0
	for _, value := range vector {
		squares += float64(float64(value) * float64(value))
	}
	length := max(math.Sqrt(squares), leastLength)
	for i, value := range vector {
		vector[i] = float32(float64(value) / length)
	}
	return vector
}
