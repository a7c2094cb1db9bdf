package encode

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

// sequencesAtOnce of one job are in the engine together, which batches them with those of other jobs.
const sequencesAtOnce = 32

type decoder struct {
	engine    *engine.Engine
	tokenizer *tokenizer.Tokenizer
	embedding checkpoint.Embedding
}

// NewDecoder returns the stage for a language model that embeds, such as Qwen3-Embedding.
func NewDecoder(e *engine.Engine, tok *tokenizer.Tokenizer, embedding checkpoint.Embedding) stages.Stage {
	return &decoder{e, tok, embedding}
}

func (d *decoder) Process(ctx context.Context, task *stages.Task) error {
	job, info := task.Job(), d.engine.Info()
	if err := checkJob(job, client.Embed, d.engine.HiddenSize()); err != nil {
		return err
	}
	r := reader{task: task, maxTokens: min(d.embedding.MaxTokens, info.Context)}
	endPreprocess := task.Charge(metrics.LedgerPreprocess)
	inputs, err := r.readTexts(d.tokenizer, job.Embed)
	endPreprocess()
	if err != nil {
		return err
	}
	task.Report(stages.Report{Lossy: info.Lossy})
	for some := range slices.Chunk(inputs, sequencesAtOnce) {
		vectors, err := d.embed(ctx, task, some)
		if err != nil {
			return err
		}
		if err := sendVectors(ctx, task, vectors); err != nil {
			return err
		}
	}
	return nil
}

// embed computes inputs side by side. The ledger gets the usage of the last, which stands for them all.
func (d *decoder) embed(ctx context.Context, task *stages.Task, inputs []encoder.Input) ([][]float32, error) {
	vectors := make([][]float32, len(inputs))
	group, ctx := errgroup.WithContext(ctx)
	for i, input := range inputs {
		sequence := d.engine.NewSequenceFor(generation.Owner(task))
		compute := func() (err error) {
			defer sequence.Release()
			vectors[i], _, err = sequence.Embed(ctx, input.Tokens)
			if d.embedding.Normalizes {
				normalize(vectors[i])
			}
			return err
		}
		group.Go(func() error {
			if i == len(inputs)-1 {
				return generation.Account(task, sequence, compute)
			}
			return generation.Coded(compute())
		})
	}
	return vectors, group.Wait()
}
