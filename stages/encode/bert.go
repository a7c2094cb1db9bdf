package encode

import (
	"context"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

type bert struct {
	model     *encoder.Text
	tokenizer *tokenizer.WordPiece
	ability   client.Ability
	batcher   batcher
}

// NewBERT returns the stage for a model that embeds or reranks, as ability says. The model must be loaded while the stage has a job.
func NewBERT(model *encoder.Text, tok *tokenizer.WordPiece, pool *encoder.Pool, ability client.Ability) stages.Stage {
	return &bert{model, tok, ability, batcher{model: model, pool: pool, busy: make(chan struct{}, 1)}}
}

func (b *bert) Process(ctx context.Context, task *stages.Task) error {
	task.Watch(b.batcher.pool.Progress)
	inputs, err := b.read(task)
	if err != nil {
		return err
	}
	for len(inputs) > 0 {
		p := newPiece(task, inputs, b.model.PassTokens())
		end := task.Meter(func() (map[string]time.Duration, stages.Report) {
			return map[string]time.Duration{metrics.LedgerBatchWait: p.waited()}, stages.Report{}
		})
		err := b.batcher.encode(ctx, p)
		end()
		if err != nil {
			return err
		}
		task.Report(stages.Report{BatchID: p.batchID, BatchSize: p.batchSize})
		if err := sendVectors(ctx, task, p.results); err != nil {
			return err
		}
		inputs = inputs[len(p.inputs):]
	}
	return nil
}

func (b *bert) read(task *stages.Task) ([]encoder.Input, error) {
	job, r := task.Job(), reader{task: task, maxTokens: b.model.MaxTokens}
	if err := checkJob(job, b.ability, b.model.Dimensions()); err != nil {
		return nil, err
	}
	defer task.Charge(metrics.LedgerPreprocess)()
	if job.Rerank != nil {
		return r.readPairs(b.tokenizer, job.Rerank)
	}
	return r.readTexts(b.tokenizer, job.Embed)
}
