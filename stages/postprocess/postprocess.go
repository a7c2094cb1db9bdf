// Package postprocess is the stage that turns tokens into text, reasoning and tool calls. It finds stop strings, and so
// decides an answer's final tokens and usage, which decode may have overrun.
package postprocess

import (
	"context"
	"errors"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

// Name is the stage's name in a pipeline.
const Name = "postprocess"

type stage struct {
	vocabulary *tokenizer.Vocabulary
	language   *generation.Language
}

// New returns the stage for the model that both arguments come from. It needs no weights.
func New(vocabulary *tokenizer.Vocabulary, metadata gguf.Metadata) stages.Stage {
	return stage{vocabulary, generation.NewLanguage(vocabulary, metadata)}
}

func (s stage) Process(ctx context.Context, task *stages.Task) error {
	w := writer{
		answer:      generation.Answer{Job: task.Job(), Vocabulary: s.vocabulary},
		detokenizer: newDetokenizer(s.language.Stops(task.Job())),
	}
	w.detokenizer.tokensBeforeStop = task.Job().MinTokens
	w.resumeLease()
	defer func() {
		n := len(w.answer.Tokens)
		task.Report(stages.Report{TokensIn: n, Usage: w.answer.Usage(n), FinishReason: w.finishReason})
	}()
	for {
		chunk, err := task.Recv(ctx)
		ended := errors.Is(err, io.EOF)
		switch {
		case ended && w.finishReason != "":
			return nil
		case err != nil && !ended:
			return err
		}
		if err := w.answer.TakePlan(chunk.Meta); err != nil {
			return err
		}
		if w.splitter == nil {
			w.begin(s.language)
		}
		if ended { // decode's context is shorter than prefill's
			return task.Send(ctx, w.finish(client.FinishLength))
		}
		if len(chunk.PromptLogprobs) > 0 {
			if err := task.Send(ctx, stages.Chunk{PromptLogprobs: chunk.PromptLogprobs}); err != nil {
				return err
			}
		}
		for len(chunk.Tokens) > 0 && w.finishReason == "" {
			if err := task.Send(ctx, w.write(&chunk)); err != nil || w.stopped {
				return err // returning early stops decode
			}
		}
	}
}

// writer holds the state of one answer.
type writer struct {
	answer       generation.Answer
	appendText   func(text []byte, token int32) []byte
	detokenizer  *detokenizer
	splitter     *splitter
	piece, text  []byte // reused
	finishReason string
	stopped      bool // by a stop string
}

// resumeLease continues a stop string or a character that an earlier job on the same lease began.
func (w *writer) resumeLease() {
	if job := w.answer.Job; job.Lease.Is(wire.PassDecode) {
		for _, token := range job.Prompt.Tokens {
			w.piece = w.answer.Vocabulary.AppendText(w.piece[:0], token)
			w.detokenizer.resume(w.piece)
		}
		var end []byte
		for _, token := range job.Prompt.Tokens[max(0, len(job.Prompt.Tokens)-utf8.UTFMax):] {
			end = w.answer.Vocabulary.AppendText(end, token)
		}
		_, w.detokenizer.partial = appendWhole(nil, end)
	}
}

// begin runs once prefill's plan has come, which says whether the answer starts in reasoning.
func (w *writer) begin(language *generation.Language) {
	job, thinking := w.answer.Job, w.answer.Thinking
	w.splitter, w.appendText = newSplitter(&language.Dialect, job, thinking), w.answer.Vocabulary.AppendText
	if thinking != generation.ThinkingOff || job.ToolMode() != client.ToolsNone || job.HasFormat() {
		w.appendText = language.AppendText
	}
}

// write takes tokens out of in, up to the one that ends the answer, and returns them with their text. For a job that
// streams it takes one, so that each token has a delta of its own even if several arrived together.
func (w *writer) write(in *stages.Chunk) stages.Chunk {
	taken, reason := 0, ""
	for taken < len(in.Tokens) && reason == "" && !w.stopped && (taken == 0 || !w.answer.Job.Stream) {
		token := in.Tokens[taken]
		w.answer.Tokens, taken = append(w.answer.Tokens, token), taken+1
		reason = w.answer.FinishReason()
		if reason != client.FinishStop { // an end token is never text, even if it is not marked special
			w.piece = w.appendText(w.piece[:0], token)
			w.text, w.stopped = w.detokenizer.add(w.text[:0], w.piece)
			w.splitter.add(w.text)
		}
	}
	var out stages.Chunk
	if reason != "" || w.stopped {
		out = w.finish(reason)
	} else {
		out = w.splitter.take()
	}
	// Log-probabilities belong to the last tokens: those from before a failover have none.
	scored := max(0, len(in.Logprobs)-(len(in.Tokens)-taken))
	out.Tokens, out.Logprobs = in.Tokens[:taken], w.withText(in.Logprobs[:scored])
	in.Tokens, in.Logprobs = in.Tokens[taken:], in.Logprobs[scored:]
	if len(in.Hidden) > 0 {
		out.Hidden, in.Hidden = in.Hidden[:taken], in.Hidden[taken:]
	}
	return out
}

// withText returns logprobs with the text of each token.
func (w *writer) withText(logprobs []stages.Logprob) []stages.Logprob {
	logprobs = slices.Clone(logprobs)
	for i, logprob := range logprobs {
		logprobs[i].Bytes, logprobs[i].Top = w.appendText(nil, logprob.Token), w.withText(logprob.Top)
	}
	return logprobs
}

// finish returns all that is left, with what was held back.
func (w *writer) finish(reason string) stages.Chunk {
	if w.answer.Job.Lease != nil && reason == client.FinishLength {
		w.detokenizer.partial = nil // the lease's next job completes the character
	}
	if !w.stopped {
		w.text, w.stopped = w.detokenizer.end(w.text[:0])
		w.splitter.add(w.text)
	}
	w.splitter.end()
	w.finishReason = reason
	if w.stopped {
		w.finishReason = client.FinishStop
	}
	if w.finishReason == client.FinishStop && len(w.splitter.calls) > 0 {
		w.finishReason = client.FinishToolCalls
	}
	return w.splitter.take()
}
