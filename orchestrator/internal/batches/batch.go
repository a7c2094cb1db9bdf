package batches

import (
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/batches/store"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// Batch is the record of a batch.
type Batch struct {
	// ID is also its name in the queue, where it is all that guards its jobs and results.
	ID       string            `json:"id"`
	Owner    string            `json:"owner"`
	Endpoint string            `json:"endpoint"`
	Window   string            `json:"window"`
	Metadata map[string]string `json:"metadata"`
	InputID  string            `json:"input_id"`
	Input    store.Content     `json:"input"`
	// Lifetime is that of its output files, and of this record, from when they are made.
	Lifetime time.Duration `json:"lifetime_ns"`

	// Each step has the time at which it was reached. Together they give the status.
	Created    time.Time `json:"created"`
	Started    time.Time `json:"started,omitzero"`
	Cancelling time.Time `json:"cancelling,omitzero"`
	Finalizing time.Time `json:"finalizing,omitzero"`
	Ended      time.Time `json:"ended,omitzero"`

	// Runner names the run that has the batch. It is empty while none does.
	Runner string `json:"runner,omitempty"`
	// Total counts the requests of the input.
	Total    int      `json:"total"`
	Progress progress `json:"progress"`
	OutputID string   `json:"output_id,omitempty"`
	ErrorsID string   `json:"errors_id,omitempty"`

	// Fault is why the batch failed. Notice is what else its owner should know: who cancelled it, or what it waits for.
	Fault  *problem `json:"fault,omitempty"`
	Notice *problem `json:"notice,omitempty"`
}

// progress is the outcome of the first Completed+Failed requests.
type progress struct {
	Completed int           `json:"completed"`
	Failed    int           `json:"failed"`
	Output    store.Content `json:"output"`
	Errors    store.Content `json:"errors"`
	Usage     client.Usage  `json:"usage"`
	Model     string        `json:"model,omitempty"`
}

func (p *progress) done() int { return p.Completed + p.Failed }

// problem is one of a batch's errors, in OpenAI's form.
type problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (p *problem) Error() string { return p.Message }

func (b *Batch) key() string { return keyOf(batchKind, b.Owner, sortable(b.Created), b.ID) }

func (b *Batch) hasEnded() bool { return !b.Ended.IsZero() }

func (b *Batch) isCancelled() bool { return !b.Cancelling.IsZero() }

func (b *Batch) hasExpired() bool { return b.hasEnded() && time.Since(b.Ended) > b.Lifetime }

// needs returns the segments that must stay for it, whatever becomes of their files.
func (b *Batch) needs() store.Content {
	if b.hasEnded() {
		return nil
	}
	return slices.Concat(b.Input, b.Progress.Output, b.Progress.Errors)
}

// status is never "expired": a slow model takes as long as it needs.
func (b *Batch) status() string {
	switch {
	case b.hasEnded() && b.Fault != nil:
		return "failed"
	case b.hasEnded() && b.isCancelled():
		return "cancelled"
	case b.hasEnded():
		return "completed"
	case b.isCancelled():
		return "cancelling"
	case !b.Finalizing.IsZero():
		return "finalizing"
	case !b.Started.IsZero():
		return "in_progress"
	}
	return "validating"
}

// Object is the batch in OpenAI's form.
func (b *Batch) Object() dialect.Object {
	usage := b.Progress.Usage
	object := dialect.Object{
		"id": b.ID, "object": "batch", "endpoint": b.Endpoint, "completion_window": b.Window, "metadata": b.Metadata,
		"status": b.status(), "model": orNull(b.Progress.Model), "errors": nil,
		"input_file_id": b.InputID, "output_file_id": nil, "error_file_id": nil,
		"created_at": b.Created.Unix(), "in_progress_at": unixOrNull(b.Started), "cancelling_at": unixOrNull(b.Cancelling),
		"finalizing_at": unixOrNull(b.Finalizing), "completed_at": nil, "cancelled_at": nil, "failed_at": nil,
		"expires_at": nil, "expired_at": nil,
		"request_counts": dialect.Object{"total": b.Total, "completed": b.Progress.Completed, "failed": b.Progress.Failed},
		"usage": dialect.Object{
			"input_tokens": usage.PromptTokens, "output_tokens": usage.CompletionTokens,
			"total_tokens":          usage.PromptTokens + usage.CompletionTokens,
			"input_tokens_details":  dialect.Object{"cached_tokens": usage.CachedTokens},
			"output_tokens_details": dialect.Object{"reasoning_tokens": usage.ReasoningTokens},
		},
	}
	if b.hasEnded() {
		object[b.status()+"_at"] = b.Ended.Unix()
		object["output_file_id"], object["error_file_id"] = orNull(b.OutputID), orNull(b.ErrorsID)
	}
	if problems := slices.DeleteFunc([]*problem{b.Fault, b.Notice}, func(p *problem) bool { return p == nil }); len(problems) > 0 {
		object["errors"] = dialect.Object{"object": "list", "data": problems}
	}
	return object
}

func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

func unixOrNull(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.Unix()
}
