package generation

import (
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/callform"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire"
)

// BareStarts returns how an answer begins, without its white space, if it is a call with no marker. Only Llama writes
// such calls. Beside a response_format they could not be told from the answer, so there are none.
func BareStarts(form callform.Form, job *client.Job) []string {
	mode := job.ToolMode()
	if !form.Bare || mode == client.ToolsNone || mode == client.ToolsAuto && job.HasFormat() {
		return nil
	}
	starts := []string{`{"type":"function"`}  // as the prompt shows a tool
	functions, _ := wire.Functions(job.Tools) // the job is valid
	for _, function := range functions {
		starts = append(starts, withoutSpace(`{"name":`+constrain.Quote(function.Name)))
	}
	return starts
}

// withoutSpace drops all of JSON's white space from text.
func withoutSpace(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n", r) }), "")
}
