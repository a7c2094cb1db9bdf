package stages

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// The fields of a job that a stage can do without, for [Spec].Unread.
const (
	// UnreadPrompt does not apply to a job with a lease, whose prompt is the lease's tokens.
	UnreadPrompt   = protocol.UnreadPrompt
	UnreadMessages = protocol.UnreadMessages
	// UnreadKwargs stands for ChatTemplateKwargs.
	UnreadKwargs = protocol.UnreadKwargs
	UnreadTools  = protocol.UnreadTools
	// UnreadLooseTools stands for the tools of a job whose answer is not constrained.
	UnreadLooseTools = protocol.UnreadLooseTools
)

// maxFetchBytes is above what any orchestrator offers.
const maxFetchBytes = 2 * wire.MaxJobBytes

// fetched is what has come of the fields that the task lacks. Task.mu guards it.
type fetched struct {
	object  []byte // nil unless they are being fetched
	nextSeq int
}

// completeJob fetches the fields that the stage reads and the task lacks. It then gives a first stage its one chunk.
func (t *Task) completeJob() error {
	if sizeBytes := t.task.Route[t.key.position].FetchBytes; sizeBytes > 0 {
		object, err := t.fetch(sizeBytes)
		if err != nil {
			return err
		}
		if err := wire.DecodeJSON(object, &t.task.Job); err != nil {
			return fmt.Errorf("the job is unreadable: %w", err)
		}
		detachJob(&t.task.Job)
	}
	if t.key.position > 0 {
		return nil
	}
	if prompt := (&protocol.Frame{Output: promptOf(&t.task.Job)}); !prompt.IsEmpty() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.keepFrame(prompt)
	}
	return nil
}

// fetch counts as waiting for another stage, so the orchestrator starts a new attempt if the request or the last piece is lost.
func (t *Task) fetch(sizeBytes int) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fetched.object = make([]byte, 0, sizeBytes)
	defer func() { t.fetched.object = nil }()
	t.worker.sendControl(t.orchestrator(), protocol.Frame{
		Kind: protocol.KindFetch, Job: t.task.Job.ID, Attempt: t.key.attempt, To: t.key.position,
	})
	_, err := t.await(t.attemptCtx, func() bool { return len(t.fetched.object) >= sizeBytes })
	return t.fetched.object, err
}

// deliverPiece takes a piece from the worker's loop. It never blocks.
func (t *Task) deliverPiece(frame *protocol.Frame) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch f := &t.fetched; {
	case f.object == nil || frame.Seq < f.nextSeq:
	case frame.Seq > f.nextSeq:
		t.abort(protocol.ErrLost.Withf("piece %d of the job for stage %s is missing", f.nextSeq, t.pool.Name))
	default:
		f.object, f.nextSeq = append(f.object, frame.Data...), f.nextSeq+1
		t.notify()
	}
}

// omitFields returns a task in JSON without some fields of its job.
func omitFields(task json.RawMessage, names []string) (json.RawMessage, error) {
	if len(names) == 0 {
		return task, nil
	}
	var members, job map[string]json.RawMessage
	if err := wire.DecodeJSON(task, &members); err != nil {
		return nil, err
	}
	if err := wire.DecodeJSON(members["job"], &job); err != nil {
		return nil, err
	}
	for _, name := range names {
		delete(job, name)
	}
	members["job"], _ = wire.AppendJSON(nil, job) // what was read can be written
	return wire.AppendJSON(nil, members)
}

// detachJob copies what a job shares with its JSON, so that the JSON can be freed.
func detachJob(job *Job) {
	job.Tools, job.ChatTemplateKwargs = bytes.Clone(job.Tools), bytes.Clone(job.ChatTemplateKwargs)
	for i := range job.Messages {
		job.Messages[i].ToolCalls = bytes.Clone(job.Messages[i].ToolCalls)
	}
	if format := job.ResponseFormat; format != nil && format.JSONSchema != nil {
		format.JSONSchema.Schema = bytes.Clone(format.JSONSchema.Schema)
	}
}

func promptOf(job *Job) Chunk {
	if n := len(job.Messages); n > 0 {
		return Chunk{Text: job.Messages[n-1].Content}
	}
	return Chunk{Text: job.Prompt.Text, Tokens: job.Prompt.Tokens}
}
