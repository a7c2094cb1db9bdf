package client

// Ability is a kind of work that a model can do. Each job needs one.
type Ability string

// Generate is the ability to answer a prompt or a chat with text.
const Generate Ability = "generate"

// Model is a model on a pipeline.
type Model struct {
	// Name is what a job gives as its Model, and what results give.
	Name      string    `json:"name"`
	Abilities []Ability `json:"abilities,omitempty"`
	// Context is how many tokens a prompt and its answer may have together on every worker of the model. Zero is unknown.
	Context int `json:"context,omitempty"`
}
