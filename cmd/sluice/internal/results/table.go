package results

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/cmd/sluice/internal/schemafile"
	"github.com/sluice/sluice/internal/wire"
)

const (
	answerColumn, errorColumn = "answer", "error"
	// warningMark starts the error cell of a row that has its answer.
	warningMark = "warning: "
)

// table has the input's columns, then the answer or its properties, and last what went wrong.
type table struct {
	notation
	header       []string
	inputColumns int
	idColumn     int // -1 if there is none
	isFromTable  bool
	hasTemplate  bool
	schema       *schemafile.Schema // may be nil
	properties   []string
}

// notation is how a table is stored.
type notation interface {
	start(out io.Writer) (io.WriteCloser, error)
	// row encodes the row with this number, from 1. Its last cell is for errors.
	row(number int64, cells []cell) ([]byte, error)
	// stored returns a column's name as rows will read it.
	stored(name string) string
	rows(file *os.File) iter.Seq2[[]string, error]
	// extra describes something that a file has beside its rows, if there is anything.
	extra(file *os.File) string
}

type cell struct {
	text string
	kind cellKind
}

type cellKind int

const (
	textCell cellKind = iota
	numberCell
	booleanCell
	inputCell // text that may be a number
)

func newTable(input *jobsfile.Table, options Options) *table {
	schema := options.Schema
	t := &table{header: []string{"id", "prompt", "metadata"}, isFromTable: input != nil, hasTemplate: options.HasTemplate, schema: schema}
	if input != nil {
		t.header, t.idColumn = slices.Clone(input.Header), input.IDColumn
	}
	t.inputColumns = len(t.header)
	added := []string{answerColumn}
	if schema != nil && len(schema.Properties) > 0 {
		t.properties, added = schema.Properties, schema.Properties
	}
	t.header = appendDistinct(t.header, slices.Concat(added, []string{errorColumn}))
	return t
}

// appendDistinct numbers each name that the header has already, in any letter case: answer_2, answer_3 and so on.
func appendDistinct(header, names []string) []string {
	fold := func(name string) string { return strings.ToLower(strings.TrimSpace(name)) }
	uses := map[string]int{}
	for _, name := range header {
		uses[fold(name)] = 1
	}
	for _, name := range names {
		distinct := name
		for uses[fold(distinct)] > 0 {
			uses[fold(name)]++
			distinct = fmt.Sprintf("%s_%d", name, uses[fold(name)])
		}
		uses[fold(distinct)] = 1
		header = append(header, distinct)
	}
	return header
}

func (t *table) Start(out io.Writer) (io.WriteCloser, error) {
	cells := make([]cell, len(t.header))
	for i, name := range t.header {
		cells[i].text = name
	}
	header, err := t.row(1, cells)
	if err != nil {
		return nil, err
	}
	rows, err := t.start(out)
	if err == nil {
		_, err = rows.Write(header)
	}
	return rows, err
}

func (t *table) Check(entry *jobsfile.Entry) error {
	if line := entry.BatchLine; line != nil && len(line.Jobs) > 1 {
		return client.ErrInvalidJob.Withf("it asks for %d answers, and a table has room for one; write JSON lines", len(line.Jobs))
	}
	if entry.Job.Embed != nil || entry.Job.Rerank != nil {
		return client.ErrInvalidJob.Withf("it asks to %s, and a table has no room for the numbers; write JSON lines", entry.Job.Needs())
	}
	return nil
}

func (t *table) Encode(entry *jobsfile.Entry, results []client.Result) (row Row, err error) {
	result := &results[0]
	cells := make([]cell, len(t.header))
	t.fillInput(cells[:t.inputColumns], entry, result.ID)
	var remarks []string
	if failure := Failure(&entry.Job, result, t.schema); failure != nil {
		row.Failure = entry.Locate(failure)
		remarks = append(remarks, row.Failure.Message)
		if result.Text != "" {
			remarks = append(remarks, "the model wrote: "+result.Text)
		}
		if len(entry.Cells) > t.inputColumns {
			remarks = append(remarks, fmt.Sprintf("the other cells: %q", entry.Cells[t.inputColumns:]))
		}
	} else {
		remarks = slices.Concat(t.fillAnswer(cells[t.inputColumns:len(cells)-1], result), flawsOf(result), allWarnings(entry, result))
		if len(remarks) > 0 {
			remarks[0] = warningMark + remarks[0]
		}
	}
	cells[len(cells)-1].text = strings.Join(remarks, "; ")
	row.Bytes, err = t.row(entry.Index+2, cells)
	return row, err
}

func (t *table) fillInput(cells []cell, entry *jobsfile.Entry, id string) {
	if t.isFromTable {
		for i := range min(len(cells), len(entry.Cells)) {
			cells[i] = cell{entry.Cells[i], inputCell}
		}
		return
	}
	job := &entry.Job
	cells[0].text, cells[1].text, cells[2] = id, job.Prompt.Text, cellOf(job.Metadata)
	if entry.RawID != nil {
		cells[0] = cellOf(entry.RawID)
	}
	for _, message := range job.Messages {
		if message.Role == "user" {
			cells[1].text = message.Content
		}
	}
	if job.Prompt.Tokens != nil {
		cells[1].text = jsonText(job.Prompt.Tokens)
	}
}

// fillAnswer returns remarks on the part of an answer that has no column.
func (t *table) fillAnswer(cells []cell, result *client.Result) (remarks []string) {
	answer := []byte(result.Text)
	switch {
	case result.Text == "":
		return nil
	case t.schema == nil || !json.Valid(answer) && t.properties == nil:
		cells[0].text = result.Text
		return nil
	case t.properties == nil:
		cells[0] = cellOf(answer)
		return nil
	}
	var values map[string]json.RawMessage
	if json.Unmarshal(answer, &values) != nil {
		return []string{"the answer is not an object: " + result.Text}
	}
	for i, name := range t.properties {
		cells[i] = cellOf(values[name])
		delete(values, name)
	}
	if len(values) > 0 {
		return []string{"the answer also has " + jsonText(values)}
	}
	return nil
}

func flawsOf(result *client.Result) (warnings []string) {
	if cut := CutOff(result); cut != "" {
		warnings = append(warnings, cut)
	}
	if len(result.ToolCalls) > 0 {
		warnings = append(warnings, "the model called tools: "+jsonText(result.ToolCalls))
	}
	if len(result.Data)+len(result.Logprobs)+len(result.PromptLogprobs) > 0 {
		warnings = append(warnings, "a table leaves out data, logprobs and the prompt's tokens, which JSON lines have")
	}
	if len(result.Lossy) > 0 {
		warnings = append(warnings, "lossy: "+strings.Join(result.Lossy, ", "))
	}
	return warnings
}

// cellOf takes valid JSON, or nil. An array or an object stays JSON, on one line.
func cellOf(value json.RawMessage) (c cell) {
	value = bytes.TrimSpace(value)
	switch {
	case len(value) == 0 || value[0] == 'n':
		return cell{}
	case value[0] == '"':
		_ = json.Unmarshal(value, &c.text)
		return c
	case value[0] == '[' || value[0] == '{':
		return cell{text: jsonText(value)}
	case value[0] == 't' || value[0] == 'f':
		return cell{string(value), booleanCell}
	}
	return cell{string(value), numberCell}
}

func jsonText(value any) string {
	text, _ := wire.Marshal(value) // it came from JSON
	return string(text)
}
