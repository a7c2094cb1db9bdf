// Package postprocess is the stage that turns tokens into text, reasoning and tool calls. It finds stop strings, and so
// decides an answer's final tokens and usage, which decode may have overrun.
package postprocess

import (
	"context"
	"errors"
	"io"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/tokenizer"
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
		task.Report(w.report(task.SendsToolCallDeltas()))
		w.close()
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
			w.begin(s.language, task.Origin().Request)
		}
		if ended { // decode's context is shorter than prefill's
			return send(ctx, task, w.finish(client.FinishLength))
		}
		if len(chunk.PromptLogprobs) > 0 {
			if err := task.Send(ctx, stages.Chunk{PromptLogprobs: chunk.PromptLogprobs}); err != nil {
				return err
			}
		}
		for len(chunk.Tokens) > 0 && w.finishReason == "" {
			if err := send(ctx, task, w.write(&chunk)); err != nil || w.stopped {
				return err // returning early stops decode
			}
		}
	}
}

func send(ctx context.Context, task *stages.Task, chunks []stages.Chunk) error {
	for _, chunk := range chunks {
		if err := task.Send(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}
