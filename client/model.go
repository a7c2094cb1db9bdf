package client

// Ability is a kind of work that a model can do. Each job needs one.
type Ability string

// The abilities.
const (
	Generate Ability = "generate" // answer a prompt or a chat with text
	See      Ability = "see"      // do so for a chat with images
	Embed    Ability = "embed"
	Rerank   Ability = "rerank"
)

// Needs returns the ability that a model must have to run the job.
func (j *Job) Needs() Ability {
	switch {
	case j.Embed != nil:
		return Embed
	case j.Rerank != nil:
		return Rerank
	}
	for i := range j.Messages {
		if len(j.Messages[i].Images) > 0 {
			return See
		}
	}
	return Generate
}

// Model is a model on a pipeline.
type Model struct {
	// Name is what a job gives as its Model, and what results give.
	Name      string    `json:"name"`
	Abilities []Ability `json:"abilities,omitempty"`
	// Context is how many tokens a prompt and its answer may have together on every worker of the model. Zero is unknown.
	Context int `json:"context,omitempty"`
}
