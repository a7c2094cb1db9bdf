package messages

import (
	"encoding/json"
	"fmt"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

type tool struct {
	Type          string          `json:"type"`
	Name          string          `json:"name"`
	Description   string          `json:"description"`
	InputSchema   json.RawMessage `json:"input_schema"`
	InputExamples dialect.Span    `json:"input_examples"`
	Strict        bool            `json:"strict"`
}

type toolChoice struct {
	Type            string `json:"type"`
	Name            string `json:"name"`
	DisableParallel bool   `json:"disable_parallel_tool_use"`
}

// setTools passes over the tools that Anthropic defines: it runs them itself, or only its models know their schemas.
func (f *fields) setTools(job *client.Job, request *dialect.Request) error {
	var tools dialect.Tools
	for i, t := range f.Tools {
		if t.Type != "" && t.Type != "custom" {
			request.Warn("tools[%d] has the type %.60q, which Sluice lacks: the model was not given it", i, t.Type)
			continue
		}
		if t.Name == "" {
			return client.ErrInvalidJob.Withf("tools[%d].name is missing", i)
		}
		if len(t.InputSchema) == 0 || t.InputSchema[0] != '{' {
			return client.ErrInvalidJob.Withf("tools[%d].input_schema must be a JSON Schema, as an object", i)
		}
		if examples := dialect.Present(json.RawMessage(t.InputExamples)); examples != nil {
			t.Description += "\n\nExamples of its input: " + string(examples)
		}
		function := dialect.Function{Name: t.Name, Description: t.Description, Parameters: t.InputSchema, Strict: t.Strict}
		tools.Add(function, fmt.Sprintf("tools[%d]", i))
	}
	request.Rename = tools.Renamer()
	job.Tools = tools.JSON()
	if f.ToolChoice == nil {
		return nil
	}
	return f.ToolChoice.set(job)
}

func (c *toolChoice) set(job *client.Job) error {
	modes := map[string]string{"auto": client.ToolsAuto, "none": client.ToolsNone, "any": client.ToolsRequired, "tool": client.ToolsRequired}
	job.ToolChoice = &client.ToolChoice{Mode: modes[c.Type]}
	switch {
	case job.ToolChoice.Mode == "":
		return client.ErrInvalidJob.Withf("tool_choice.type must be auto, any, tool or none (found %.40q)", c.Type)
	case c.Type == "tool" && c.Name == "":
		return client.ErrInvalidJob.Withf("tool_choice.name is missing")
	case c.Type == "tool":
		job.ToolChoice.Function = c.Name
	}
	if c.DisableParallel {
		job.ParallelToolCalls = new(false)
	}
	return nil
}
