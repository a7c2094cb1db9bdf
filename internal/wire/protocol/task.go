package protocol

import (
	"github.com/sluice/sluice/client"
)

// Task is one attempt at a job.
type Task struct {
	Job client.Job `json:"job"`
	// Route has a step for each stage, and then one for the orchestrator.
	Route  []RouteStep   `json:"route"`
	Origin client.Origin `json:"origin"`
	// Prefixes is absent for a short prompt.
	Prefixes *PrefixHint `json:"prefixes,omitempty"`
}

// RouteStep names who gets a job next.
type RouteStep struct {
	Inbox string `json:"inbox"` // the id for Prefix.Inbox
	Stage string `json:"stage,omitempty"`
	// Whole says that the stage does not stream: its output leaves when it ends.
	Whole bool `json:"whole,omitempty"`
	// Hidden says that a later stage wants hidden states with this one's tokens.
	Hidden bool `json:"hidden,omitempty"`
	// ToolCallDeltas says that every later stage has asked for fragments of calls. Otherwise the stage sends none.
	ToolCallDeltas bool `json:"tool_call_deltas,omitempty"`
	// PassesResume says that the stage comes before the first of the pipeline, and passes Frame.Resume on to that.
	PassesResume bool `json:"passes_resume,omitempty"`
	// Omit has the fields of the job that no stage from here on reads. The stage before may leave them out of the task.
	Omit []string `json:"omit,omitempty"`
	// FetchBytes is the size of a JSON object with the fields that the stage reads and the task lacks. See KindFetch.
	FetchBytes int `json:"fetch_bytes,omitempty"`
}
