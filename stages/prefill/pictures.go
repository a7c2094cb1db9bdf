package prefill

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/picture"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/supply"
)

// queuedWithRows is how many jobs of the durable queue may hold memory for rows, or be in line for it ahead of a direct job.
const queuedWithRows = 4

// prompt is a job's tokens, and the spans in them that pictures fill.
type prompt struct {
	tokens []int32
	spans  []span
}

type span struct {
	model.Span
	tile supply.Tile
	hash [sha256.Size]byte // of all that the rows depend on but the encoder
}

// part is one of the parts of a message with images, as templates take it.
type part struct {
	Type string `json:"type"`
	Text string `json:"text,omitempty"`
}

// forTemplate returns messages in which a content with images is a list of parts.
func forTemplate(messages []client.Message) []any {
	shown := make([]any, len(messages))
	for i := range messages {
		m := &messages[i]
		shown[i] = m
		if len(m.Images) == 0 {
			continue
		}
		var parts []part
		addText := func(text string) {
			if text != "" {
				parts = append(parts, part{"text", text})
			}
		}
		from := 0
		for _, image := range m.Images {
			addText(m.Content[from:image.At])
			parts, from = append(parts, part{Type: "image"}), image.At
		}
		addText(m.Content[from:])
		withParts := map[string]any{"role": m.Role, "content": parts}
		for key, text := range map[string]string{
			"name": m.Name, "reasoning_content": m.ReasoningContent, "reasoning": m.Reasoning, "tool_call_id": m.ToolCallID,
		} {
			if text != "" {
				withParts[key] = text
			}
		}
		if len(m.ToolCalls) > 0 {
			withParts["tool_calls"] = m.ToolCalls
		}
		shown[i] = withParts
	}
	return shown
}

// expand puts the rows of a job's pictures in place of their placeholders. order says which picture each of those stands for.
func (p *prompts) expand(job *client.Job, tokens []int32, order []int) (*prompt, error) {
	pictures, err := p.vision.Pictures(job)
	if err != nil {
		return nil, err
	}
	if len(order) != len(pictures) {
		return nil, errors.New("the answer cannot continue a last message that has images")
	}
	layouts := make([]picture.Layout, len(order))
	for i, number := range order {
		layouts[i] = pictures[number].Layout
	}
	tokens, places, err := p.vision.Processor.Expand(tokens, layouts, p.tokenizer.Encode)
	expanded := &prompt{tokens: tokens}
	for _, place := range places {
		number := order[place.Picture]
		expanded.spans = append(expanded.spans, span{
			Span: model.Span{Start: place.Start, Rows: place.Rows, GridCols: place.GridCols},
			tile: supply.Tile{Picture: number, Index: place.Tile},
			hash: layouts[place.Picture].TileHash(pictures[number].Header, place.Tile, ""),
		})
	}
	return expanded, err
}

// rowRoom is the memory for the rows that the engine holds.
type rowRoom struct{ bytes, queued *semaphore.Weighted }

// holdRows waits for memory for a prompt's rows. The job has no KV yet, so no job that holds such memory can be waiting for it.
func (s *stage) holdRows(ctx context.Context, task *stages.Task, spans []span) (release func(), err error) {
	rows, largest := 0, 0
	for _, span := range spans {
		rows, largest = rows+span.Rows, max(largest, span.Rows)
	}
	rows = min(rows, 2*s.engine.Info().Budget.PrefillRows+2*largest) // two chunks, and the spans that reach into them
	neededBytes, limitBytes := 4*int64(rows)*int64(s.engine.HiddenSize()), s.prompts.vision.RowBytes
	if neededBytes > limitBytes {
		return nil, client.ErrInvalidJob.Withf("the images' rows take %s, and this worker has %s for them; scale them down, or raise --memory",
			memory.FormatSize(neededBytes), memory.FormatSize(limitBytes))
	}
	defer task.Charge(metrics.LedgerQueue)()
	places := int64(0)
	task.Watch(s.engine.Progress)
	if task.Origin().Queued || s.engine.IsUnattended() {
		places = 1
		if err := s.rows.queued.Acquire(ctx, places); err != nil {
			return nil, err
		}
	}
	if err := s.rows.bytes.Acquire(ctx, neededBytes); err != nil {
		s.rows.queued.Release(places)
		return nil, err
	}
	return func() {
		s.rows.bytes.Release(neededBytes)
		s.rows.queued.Release(places)
	}, nil
}

// connect gives the run's sequence the spans of its pictures, and their rows from encode. ctx is the task's.
func (s *stage) connect(ctx context.Context, r *run, spans []span) (err error) {
	if r.source, err = supply.Accept(ctx, r.task); err != nil {
		return err
	}
	if own := s.prompts.vision.Processor; r.source.Processor != own {
		return fmt.Errorf("the mmproj files of encode and prefill cut pictures differently: %+v and %+v", r.source.Processor, own)
	}
	keyed := make([]engine.Span, len(spans))
	for i, span := range spans {
		keyed[i] = engine.Span{Span: span.Span, Hash: sha256.Sum256(append(span.hash[:], r.source.Identity...))}
	}
	r.sequence.SetRowSource(func(_ context.Context, i int) ([]float32, error) {
		return r.source.Rows(ctx, spans[i].tile, spans[i].Rows*s.engine.HiddenSize())
	})
	return r.sequence.SetSpans(keyed)
}
