package jobsfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator/batchline"
)

// lineField is a template's name for a record that is only text.
const lineField = "line"

// fields are those of a JSON object.
type fields map[string]json.RawMessage

// recordReader reads a content that is no table. prompt is nil without --template.
func recordReader(content *scratch, hasJSON bool, prompt *template) reader {
	return func(remarks *notes) iter.Seq2[Entry, error] {
		return func(yield func(Entry, error) bool) {
			for r, err := range records(content, hasJSON) {
				entry := Entry{Line: r.line, SizeBytes: len(r.text)}
				if err == nil {
					entry.fail(entry.readRecord(r, prompt, remarks))
				}
				if !yield(entry, err) {
					return
				}
			}
		}
	}
}

func (e *Entry) readRecord(r record, prompt *template, remarks *notes) error {
	switch {
	case r.text == nil:
		e.IsFormless = true
		return client.ErrContextExceeded.Withf("%s", wire.TooLargeMessage(int(r.sizeBytes)))
	case r.text[0] == '{' && prompt == nil:
		return e.readObject(r.text)
	case r.text[0] == '{':
		var object fields
		if err := parse.Unmarshal(r.text, "", &object); err != nil {
			return err
		}
		return e.readData(object, prompt, remarks)
	}
	text := string(r.text)
	if r.isJSON {
		if err := json.Unmarshal(r.text, &text); err != nil || r.text[0] != '"' {
			if _, bad := errors.AsType[*json.SyntaxError](err); bad {
				return client.ErrInvalidJob.Withf("bad JSON: %v", err)
			}
			return client.ErrInvalidJob.Withf("an item of the array must be a job's object or a prompt's string")
		}
	}
	if prompt != nil {
		return e.readData(fields{lineField: quote(text)}, prompt, remarks)
	}
	e.Job.Prompt.Text = text
	return e.Job.Validate()
}

// readObject reads one of our jobs, a batch line or a chat request's body.
func (e *Entry) readObject(text []byte) (err error) {
	e.Job, err = parse.Job(text)
	if err == nil && !mayBeNumber(e.Job.ID) {
		e.RawID = quote(e.Job.ID)
		return nil
	}
	var object fields
	if json.Unmarshal(text, &object) != nil {
		if line := batchline.Identify(text); line.CustomID != "" {
			e.BatchLine, e.Job.ID = line, line.CustomID
		}
		e.RawID, e.IsFormless = quote(e.Job.ID), e.Job.ID == ""
		return err
	}
	if err != nil && count(object["custom_id"] != nil)+count(object["url"] != nil)+count(object["body"] != nil) > 1 {
		return e.readBatchLine(text, object)
	}
	if object["id"] == nil && object["custom_id"] != nil { // so that the result can be matched to its line
		object["id"] = object["custom_id"]
	}
	labelErr := e.readLabels(object)
	switch {
	case err == nil:
		return nil
	case object["custom_id"] != nil && object["params"] != nil:
		return client.ErrInvalidJob.Withf("it is a request of Anthropic's Message Batches, which a jobs file cannot hold; write " +
			"it as a job, or as one of OpenAI's batch lines")
	case object["embed"] != nil || object["rerank"] != nil:
		return err
	case object["messages"] == nil && object["prompt"] == nil:
		cause := protocol.AsError(err, client.ErrInvalidJob)
		return cause.Withf("%s. To make a prompt of a record's fields, give --template", cause.Message)
	case object["messages"] == nil:
		return err
	}
	job, warnings, chatErr := batchline.ParseChat(text)
	switch {
	case !object.isSurelyRequest() && (len(warnings) > 0 || chatErr != nil || object["prompt"] != nil || object["raw"] != nil):
		return err // it is one of ours, in which an unknown field is a mistake
	case chatErr != nil:
		return chatErr
	}
	job.ID, job.Batch, job.Metadata = e.Job.ID, e.Job.Batch, e.Job.Metadata
	e.Job, e.Warnings, e.isChatBody = job, warnings, true
	return labelErr
}

// isSurelyRequest reports whether a chat that is not one of our jobs has a model or content parts, as a request's body does.
func (f fields) isSurelyRequest() bool {
	var messages []struct{ Content json.RawMessage }
	_ = json.Unmarshal(f["messages"], &messages) // what is wrong with them shows later
	return f["model"] != nil || slices.ContainsFunc(messages, func(m struct{ Content json.RawMessage }) bool {
		return bytes.HasPrefix(m.Content, []byte("["))
	})
}

func (e *Entry) readBatchLine(text []byte, object fields) (err error) {
	e.BatchLine, err = batchline.Parse(text)
	e.Job = client.Job{ID: e.BatchLine.CustomID}
	if e.Job.ID != "" {
		e.RawID = object["custom_id"]
	}
	if err != nil {
		return err
	}
	for _, job := range e.BatchLine.Jobs {
		if err := job.Validate(); err != nil {
			return err
		}
	}
	e.Job = e.BatchLine.Jobs[0]
	return nil
}

// readLabels takes the fields that name a job or come back with it, by the rules of our own jobs.
func (e *Entry) readLabels(object fields) error {
	labels := fields{"prompt": quote("any")}
	for name, value := range object {
		if name = strings.ToLower(name); name == "id" || name == "batch" || name == "metadata" {
			labels[name] = value
		}
	}
	text, err := wire.Marshal(labels)
	if err != nil {
		return err
	}
	job, err := parse.Job(text)
	e.Job.ID, e.Job.Batch, e.Job.Metadata = job.ID, job.Batch, job.Metadata
	if job.ID != "" {
		e.RawID = labels["id"]
	}
	return err
}

// readData makes a job of a record that is only data for the template.
func (e *Entry) readData(object fields, prompt *template, remarks *notes) error {
	names := slices.Sorted(maps.Keys(object))
	labels := fields{}
	for _, label := range []string{"id", "metadata"} {
		i, err := findName(names, label)
		if err != nil {
			return err
		}
		if i >= 0 {
			labels[label] = object[names[i]]
		}
	}
	if err := e.readLabels(labels); err != nil {
		return err
	}
	used, err := prompt.bind(names, "field")
	if err != nil {
		return err
	}
	noteSettings(names, used, "field", remarks)
	values := make([]string, len(used))
	for i, index := range used {
		value := object[names[index]]
		if json.Unmarshal(value, &values[i]) != nil { // null is empty
			values[i] = string(value)
		}
	}
	e.Job.Prompt.Text, err = prompt.expand(values)
	if err != nil {
		return err
	}
	return e.Job.Validate()
}

func mayBeNumber(id string) bool { return id != "" && strings.Trim(id, "0123456789+-.eE") == "" }

// quote returns text as JSON, or nil if it is empty.
func quote(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	quoted, _ := wire.Marshal(text) // a string always encodes
	return quoted
}
