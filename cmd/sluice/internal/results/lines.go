package results

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"os"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/batchline"
)

// lines is JSON Lines: whole results, brief ones, or OpenAI's output lines.
type lines struct {
	Options
	hasBatchLines bool
}

func (lines) Start(out io.Writer) (io.WriteCloser, error) { return nopCloser{out}, nil }

func (lines) Check(*jobsfile.Entry) error { return nil }

func (l lines) Encode(entry *jobsfile.Entry, results []client.Result) (row Row, err error) {
	for i := range results {
		if failure := Failure(&entry.Job, &results[i], l.Schema); failure != nil && row.Failure == nil {
			row.Failure = entry.Locate(failure)
		}
	}
	request := entry.BatchLine
	if request == nil && entry.IsFormless && l.hasBatchLines {
		request = new(batchline.Line)
	}
	if request != nil && !l.Brief {
		var line bytes.Buffer
		err = request.Write(&line, entry.Line, results)
		row.Bytes = line.Bytes()
		return row, err
	}
	for i, result := range results {
		id, _ := wire.Marshal(result.ID)
		if i == 0 && entry.RawID != nil {
			id = entry.RawID
		}
		result.Warnings = allWarnings(entry, &result)
		if l.Brief {
			result.Error = Failure(&entry.Job, &result, l.Schema)
		}
		if result.Error != nil {
			result.Error = entry.Locate(result.Error)
		}
		line, err := l.line(id, result)
		if err != nil {
			return row, err
		}
		row.Bytes = append(append(row.Bytes, line...), '\n')
	}
	return row, nil
}

func (l lines) line(id json.RawMessage, result client.Result) ([]byte, error) {
	if l.Brief {
		return wire.Marshal(briefOf(id, result))
	}
	// A Result's id is a string. It is the second field, so the first match is the right one.
	result.ID = ""
	line, err := wire.Marshal(result)
	return bytes.Replace(line, []byte(`"id":""`), append([]byte(`"id":`), id...), 1), err
}

// brief is the part of a result that a reader of the answer needs, under the same names.
type brief struct {
	ID              json.RawMessage        `json:"id"`
	Text            *string                `json:"text,omitempty"`
	ToolCalls       []client.ToolCall      `json:"tool_calls,omitempty"`
	PartialToolCall *client.ToolCall       `json:"partial_tool_call,omitempty"`
	Embeddings      [][]float32            `json:"embeddings,omitempty"`
	Scores          []float32              `json:"scores,omitempty"`
	Data            []byte                 `json:"data,omitempty"`
	OutputType      string                 `json:"output_type,omitempty"`
	Logprobs        []client.Logprob       `json:"logprobs,omitempty"`
	PromptLogprobs  []client.PromptLogprob `json:"prompt_logprobs,omitempty"`
	FinishReason    string                 `json:"finish_reason,omitempty"`
	Warnings        []string               `json:"warnings,omitempty"`
	Lossy           []string               `json:"lossy,omitempty"`
	Error           *client.Error          `json:"error,omitempty"`
	Metadata        json.RawMessage        `json:"metadata,omitempty"`
	Model           string                 `json:"model,omitempty"`
}

func briefOf(id json.RawMessage, r client.Result) brief {
	b := brief{
		ID: id, ToolCalls: r.ToolCalls, PartialToolCall: r.PartialToolCall, Data: r.Data, OutputType: r.OutputType,
		Logprobs: r.Logprobs, PromptLogprobs: r.PromptLogprobs, FinishReason: r.FinishReason, Warnings: r.Warnings, Lossy: r.Lossy,
		Error: r.Error, Metadata: r.Metadata, Model: r.Model, Embeddings: r.Embeddings, Scores: r.Scores,
	}
	if r.Error == nil || r.Text != "" {
		b.Text = &r.Text
	}
	return b
}

// maxLineBytes bounds the memory for a line of an earlier file.
const maxLineBytes = 2 * wire.MaxJobBytes

func (l lines) records(file *os.File) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		scanner := bufio.NewScanner(file)
		scanner.Buffer(nil, maxLineBytes)
		for number := 1; scanner.Scan(); number++ {
			text := bytes.TrimSpace(charset.TrimMark(scanner.Bytes()))
			if len(text) == 0 {
				continue
			}
			r, isResult := l.classify(text)
			if !isResult {
				yield(r, ErrForeign)
				return
			}
			if r.number = number; !yield(r, nil) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(record{}, ErrForeign)
		} else if err != nil {
			yield(record{}, err)
		}
	}
}

// classify recognizes a line of any of the three forms.
func (l lines) classify(text []byte) (r record, isResult bool) {
	var line struct {
		Type, Text   string
		ID           json.RawMessage
		CustomID     json.RawMessage `json:"custom_id"`
		FinishReason string          `json:"finish_reason"`
		Response     *struct{}
		Error        *struct{ Code string }
	}
	if json.Unmarshal(text, &line) != nil || line.ID == nil {
		return r, false
	}
	failed := line.Error != nil && line.Error.Code != ""
	isOpenAI := line.CustomID != nil && (line.Response != nil || failed)
	isBrief := func() bool { return (line.FinishReason != "" || failed) && wire.UnknownField(text, &brief{}) == nil }
	isSpoiled := l.Schema != nil && line.FinishReason == client.FinishLength && !isWhole(line.Text)
	if isOpenAI {
		line.ID = line.CustomID
	}
	var id wire.JobID
	_ = json.Unmarshal(line.ID, &id) // a line that could not be read has none
	return record{id: givenID(string(id)), isAnswer: !failed && !isSpoiled}, line.Type == wire.TypeResult || isOpenAI || isBrief()
}
