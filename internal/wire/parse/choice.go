package parse

import (
	"encoding/json"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
)

// Choice is what a job asks of its model.
type Choice struct {
	Name    string // may be empty or unknown
	Ability client.Ability
}

// ChoiceOf returns a job's choice, with the name as the job gave it.
func ChoiceOf(job *client.Job) Choice { return Choice{job.Model, job.Needs()} }

// ChoiceIn returns the choice of the job in body, without copying its prompt. Of a broken job it takes what it can read.
func ChoiceIn(body []byte) Choice {
	var outline struct {
		Model         string
		Embed, Rerank *struct{}
		Messages      []struct{ Images [1]*struct{} }
	}
	_ = json.Unmarshal(charset.TrimMark(body), &outline) // a plain prompt is no JSON
	job := client.Job{Model: outline.Model}
	if outline.Embed != nil {
		job.Embed = &client.Embedding{}
	}
	if outline.Rerank != nil {
		job.Rerank = &client.Ranking{}
	}
	for _, message := range outline.Messages {
		if message.Images[0] != nil {
			job.Messages = []client.Message{{Images: make([]client.Image, 1)}}
		}
	}
	return ChoiceOf(&job)
}
