package orchestrator

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/protocol"
)

const (
	// admissionBytes is room for what admission adds to a job, such as its date.
	admissionBytes = 256
	// Only a field of more than bulkyBytes is ever fetched. So the other four, and maxSettingsBytes, fit in a frame.
	bulkyBytes       = 64 << 10
	maxSettingsBytes = wire.MaxWholeJobBytes - 5*bulkyBytes
)

// encodedJob is a job in JSON, without id and seed. The fields that can be large are kept apart, so that each stage can be
// sent only those that it reads. It never changes, and the choices of a prompt share it.
type encodedJob struct {
	settings  []byte // an object with all other fields
	fields    []field
	sizeBytes int // as one object
}

// field is one of the fields of a job that can be large.
type field struct {
	name string
	// object has this field alone.
	object []byte
	// unreadAs has the names by which a stage can say that it does not read the field of this job.
	unreadAs       []string
	footprintBytes int64
}

// member is the field as it stands in a job: "name":value.
func (f *field) member() []byte { return f.object[1 : len(f.object)-1] }

func (f *field) isReadBy(r *replica) bool {
	return !slices.ContainsFunc(f.unreadAs, func(name string) bool { return slices.Contains(r.Unread, name) })
}

// encodeJob encodes a valid job. Each large field goes straight into a buffer of its size, where encoding/json would hold it
// up to five times. claim may refuse each of those buffers.
func encodeJob(job client.Job, claim func(bytes int64) error) (e *encodedJob, refusal error) {
	e = new(encodedJob)
	add := func(name string, value any, mostBytes int, unreadAs ...string) {
		mostBytes += len(name) + len(`{"":}`)
		refusal = cmp.Or(refusal, claim(int64(mostBytes)))
		if refusal != nil {
			return
		}
		object := append(make([]byte, 0, mostBytes), `{"`+name+`":`...)
		object, _ = wire.AppendJSON(object, value) // strings, whole numbers and valid JSON cannot fail
		object = append(object, '}')
		e.fields = append(e.fields, field{name, object, unreadAs, footprint.Of(object)})
	}
	promptNames, toolsNames := []string{protocol.UnreadPrompt}, []string{protocol.UnreadTools}
	if job.Lease != nil {
		promptNames = nil
	}
	if !parse.IsConstrained(&job) {
		toolsNames = append(toolsNames, protocol.UnreadLooseTools)
	}
	switch {
	case job.Embed != nil:
		mostBytes := len(`{"input":[],"dimensions":2147483647,"truncate":true}`)
		for _, input := range job.Embed.Input {
			mostBytes += wire.QuotedBytes(input.Text) + wire.TokensBytes(input.Tokens)
		}
		add("embed", job.Embed, mostBytes)
	case job.Rerank != nil:
		mostBytes := len(`{"query":,"documents":[],"max_tokens_per_doc":2147483647,"truncate":true}`) + wire.QuotedBytes(job.Rerank.Query)
		for _, document := range job.Rerank.Documents {
			mostBytes += wire.QuotedBytes(document) + len(",")
		}
		add("rerank", job.Rerank, mostBytes)
	case len(job.Prompt.Tokens) > 0:
		job.Raw = true // so that a stage that does not get the prompt knows that it is no chat
		add("prompt", job.Prompt.Tokens, wire.TokensBytes(job.Prompt.Tokens), promptNames...)
	case job.Prompt.Text != "":
		add("prompt", job.Prompt.Text, wire.QuotedBytes(job.Prompt.Text), promptNames...)
	case len(job.Messages) > 0:
		messages, mostBytes := compactMessages(job.Messages)
		add("messages", messages, mostBytes, protocol.UnreadMessages)
		if refusal == nil && job.Needs() == client.See {
			e.fields[0].footprintBytes = footprint.WithImages(e.fields[0].object, imageBytes(messages))
		}
	}
	if len(job.Tools) > 0 {
		add("tools", compact(job.Tools), len(job.Tools), toolsNames...)
	}
	if len(job.ChatTemplateKwargs) > 0 {
		add("chat_template_kwargs", compact(job.ChatTemplateKwargs), len(job.ChatTemplateKwargs), protocol.UnreadKwargs)
	}
	if job.ResponseFormat != nil {
		format, err := wire.Marshal(job.ResponseFormat)
		if err != nil {
			return nil, client.ErrInvalidJob.Withf("response_format: %v", err)
		}
		add("response_format", json.RawMessage(format), len(format))
	}
	job.Prompt, job.Messages, job.Tools, job.ChatTemplateKwargs, job.ResponseFormat = client.Prompt{}, nil, nil, nil, nil
	job.Embed, job.Rerank = nil, nil
	return e, cmp.Or(refusal, e.addSettings(&job))
}

func (e *encodedJob) addSettings(job *client.Job) (err error) {
	e.settings, err = wire.Marshal(job)
	if err != nil {
		return client.ErrInvalidJob.Withf("%v", err)
	}
	e.sizeBytes = len(e.settings)
	for _, f := range e.fields {
		e.sizeBytes += len(",") + len(f.member())
	}
	switch {
	case e.sizeBytes > wire.MaxJobBytes+admissionBytes:
		return client.ErrContextExceeded.Withf("%s", wire.TooLargeMessage(e.sizeBytes))
	case !e.fitsInFrame() && len(e.settings) > maxSettingsBytes:
		return client.ErrInvalidJob.Withf("the fields beside prompt, messages, tools, chat_template_kwargs and response_format "+
			"have %d bytes, and the limit is %d", len(e.settings), maxSettingsBytes)
	}
	return nil
}

func (e *encodedJob) fitsInFrame() bool { return e.sizeBytes <= wire.MaxWholeJobBytes+admissionBytes }

// mustBeFetched reports whether a field cannot travel in the job's frames.
func (e *encodedJob) mustBeFetched(f *field) bool {
	return !e.fitsInFrame() && len(f.object) > bulkyBytes
}

// canReach reports whether a replica can get all of the job that it reads.
func (e *encodedJob) canReach(r *replica) bool {
	return r.Fetches || !slices.ContainsFunc(e.fields, func(f field) bool { return e.mustBeFetched(&f) && f.isReadBy(r) })
}

// footprintOn is the most memory that the job takes in a worker. A field that is fetched takes none in one that does not read it.
func (e *encodedJob) footprintOn(w *worker) (bytes int64) {
	for _, f := range e.fields {
		if w == nil || !e.mustBeFetched(&f) || slices.ContainsFunc(w.replicas, f.isReadBy) {
			bytes += f.footprintBytes
		}
	}
	return bytes
}

// compact returns valid JSON without its white space, in which a line break would end a frame's line.
func compact(value json.RawMessage) json.RawMessage {
	var line bytes.Buffer
	_ = json.Compact(&line, value) // it is valid
	if line.Len() == len(value) {
		return value // so that only one of the two stays in memory
	}
	return line.Bytes()
}

// imageBytes is the size in JSON of the messages' pictures.
func imageBytes(messages []client.Message) (sizeBytes int) {
	for i := range messages {
		for _, image := range messages[i].Images {
			sizeBytes += base64.StdEncoding.EncodedLen(len(image.Data))
		}
	}
	return sizeBytes
}

// compactMessages returns a copy of messages with their calls compact, and a bound of its size in JSON.
func compactMessages(given []client.Message) (messages []client.Message, sizeBytes int) {
	messages, sizeBytes = slices.Clone(given), len("[]")+imageBytes(given)
	for i := range messages {
		m := &messages[i]
		sizeBytes += len(`{"role":,"content":},`) + wire.QuotedBytes(m.Role) + wire.QuotedBytes(m.Content)
		for _, text := range [...]string{m.Name, m.ReasoningContent, m.Reasoning, m.ToolCallID} {
			if text != "" {
				sizeBytes += len(`,"reasoning_content":`) + wire.QuotedBytes(text)
			}
		}
		sizeBytes += len(m.Images) * len(`,"images":[{"data":"","at":33554432}]`)
		if len(m.ToolCalls) > 0 {
			m.ToolCalls = compact(m.ToolCalls)
			sizeBytes += len(`,"tool_calls":`) + len(m.ToolCalls)
		}
	}
	return messages, sizeBytes
}
