// Package postprocess is the stage that turns tokens into text. It finds stop strings, and so decides an answer's
// final tokens and usage, which decode may have overrun.
package postprocess

import (
	"context"
	"errors"
	"io"

	"github.com/sluice/sluice/internal/generation"
	"github.com/sluice/sluice/internal/tokenizer"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/stages"
)

// Name is the stage's name in a pipeline.
const Name = "postprocess"

type stage struct{ vocabulary *tokenizer.Vocabulary }

// New returns the stage. It needs no weights.
func New(vocabulary *tokenizer.Vocabulary) stages.Stage { return stage{vocabulary} }

func (s stage) Process(ctx context.Context, task *stages.Task) error {
	w := writer{
		answer: generation.Answer{Job: task.Job(), Vocabulary: s.vocabulary},
		stream: newTextStream(task.Job().Stop),
	}
	defer func() {
		n := len(w.answer.Tokens)
		task.Report(stages.Report{TokensIn: n, Usage: w.answer.Usage(n), FinishReason: w.finishReason})
	}()
	for {
		chunk, err := task.Recv(ctx)
		switch {
		case errors.Is(err, io.EOF) && w.finishReason != "":
			return nil
		case errors.Is(err, io.EOF): // decode's context is shorter than prefill's
			w.text = w.text[:0]
			w.finish(wire.FinishLength)
			return task.Send(ctx, stages.Chunk{Text: string(w.text)})
		case err != nil:
			return err
		}
		if err := w.answer.TakePlan(chunk.Meta); err != nil {
			return err
		}
		if err := task.Send(ctx, w.write(chunk)); err != nil || w.stopped {
			return err // returning early stops decode
		}
	}
}

// writer holds the state of one answer.
type writer struct {
	answer       generation.Answer
	stream       *textStream
	piece, text  []byte // reused
	finishReason string
	stopped      bool // by a stop string
}

// write returns the chunk's text, with its tokens up to the one that ends the answer.
func (w *writer) write(in stages.Chunk) stages.Chunk {
	w.text = w.text[:0]
	kept := 0
	for ; kept < len(in.Tokens) && w.finishReason == ""; kept++ {
		w.answer.Tokens = append(w.answer.Tokens, in.Tokens[kept])
		reason := w.answer.FinishReason()
		if reason != wire.FinishStop { // an end token is never text, even if it is not marked special
			w.piece = w.answer.Vocabulary.AppendText(w.piece[:0], in.Tokens[kept])
			w.text, w.stopped = w.stream.add(w.text, w.piece)
		}
		if reason != "" || w.stopped {
			w.finish(reason)
		}
	}
	// Log-probabilities belong to the last tokens: those from before a failover have none.
	dropped := len(in.Tokens) - kept
	return stages.Chunk{Text: string(w.text), Tokens: in.Tokens[:kept], Logprobs: in.Logprobs[:max(0, len(in.Logprobs)-dropped)]}
}

// finish releases the text that was held back.
func (w *writer) finish(reason string) {
	if !w.stopped {
		w.text, w.stopped = w.stream.end(w.text)
	}
	if w.finishReason = reason; w.stopped {
		w.finishReason = wire.FinishStop
	}
}
