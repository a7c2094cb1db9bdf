package batches

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/batchline"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/batches/store"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

var validWindow = regexp.MustCompile(`^\d{1,6}[smhd]$`)

// Create makes a batch from the body of POST /v1/batches, and returns the answer.
func (s *Service) Create(ctx context.Context, owner string, body []byte) (dialect.Object, error) {
	var f struct {
		InputFileID        string            `json:"input_file_id"`
		Endpoint           string            `json:"endpoint"`
		CompletionWindow   string            `json:"completion_window"`
		Metadata           map[string]string `json:"metadata"`
		OutputExpiresAfter Lifetime          `json:"output_expires_after"`
	}
	request := dialect.Exchange{Request: &dialect.Request{}}
	others := dialect.Others{Within: dialect.Objects{"output_expires_after": dialect.FieldsOf[Lifetime]("")}}
	if err := request.Decode(body, others, &f); err != nil {
		return nil, err
	}
	endpoint, endpointErr := batchline.Route("endpoint", f.Endpoint)
	lifetime, lifetimeErr := f.OutputExpiresAfter.duration("output_expires_after")
	if err := cmp.Or(endpointErr, lifetimeErr, dialect.CheckMetadata(f.Metadata)); err != nil {
		return nil, err
	}
	window := cmp.Or(f.CompletionWindow, "24h")
	if !validWindow.MatchString(window) {
		return nil, client.ErrInvalidJob.Withf("completion_window must be a time such as 24h (found %.40q)", window)
	}
	if f.InputFileID == "" {
		return nil, client.ErrInvalidJob.Withf("input_file_id is missing: upload the requests to /v1/files first")
	}
	input, err := s.File(ctx, owner, f.InputFileID)
	if err != nil {
		return nil, err
	}
	if input.Purpose != forInput {
		return nil, client.ErrInvalidJob.Withf("input_file_id names a batch's output, and not a file of requests")
	}
	if err := s.store.Admit(ctx, anyOwner(batchKind), maxRecords); err != nil {
		return nil, err
	}
	b := &Batch{
		ID: wire.NewPrivateBatch(), Owner: owner, Endpoint: endpoint, Window: window, Metadata: f.Metadata,
		InputID: input.ID, Input: input.Content, Lifetime: lifetime, Created: time.Now(),
	}
	defer s.nudge()
	return dialect.WithWarnings(b.Object(), request.Warnings(nil)), s.store.Put(ctx, b.key(), b, 0)
}

// Batch returns one.
func (s *Service) Batch(ctx context.Context, owner, id string) (*Batch, error) {
	var b Batch
	_, err := s.load(ctx, batchKind, owner, id, &b)
	return &b, err
}

// Batches lists them.
func (s *Service) Batches(ctx context.Context, owner string, page Page, claim *allowance.Claim) (dialect.Object, error) {
	afterKey := ""
	if page.After != "" {
		after, err := s.Batch(ctx, owner, page.After)
		if err != nil {
			return nil, err
		}
		afterKey = after.key()
	}
	return s.list(ctx, batchKind, owner, page, afterKey, claim.Produce, func(record store.Record) (dialect.Object, error) {
		var b Batch
		if err := record.Decode(&b); err != nil || b.hasExpired() {
			return nil, err
		}
		return b.Object(), nil
	})
}

// Cancel asks a batch's runner to end it with the results that it has.
func (s *Service) Cancel(ctx context.Context, owner, id string) (*Batch, error) {
	b, err := s.Batch(ctx, owner, id)
	if err != nil {
		return nil, err
	}
	defer s.nudge()
	return s.update(ctx, b.key(), func(b *Batch, _ store.Record) (bool, error) {
		if b.isCancelled() {
			return false, nil
		}
		if !b.Finalizing.IsZero() {
			return false, dialect.Failure{Status: http.StatusBadRequest, Code: "batch_ended", Message: "the batch is " + b.status() + " already"}
		}
		b.Cancelling = time.Now()
		return true, nil
	})
}

// update changes a batch's record by compare-and-set, and returns it. change may be called several times.
func (s *Service) update(ctx context.Context, key string, change func(*Batch, store.Record) (isChanged bool, err error)) (*Batch, error) {
	for {
		var b Batch
		record, err := s.store.Get(ctx, key)
		if err == nil {
			err = record.Decode(&b)
		}
		if err != nil {
			return nil, err
		}
		isChanged, err := change(&b, record)
		if err == nil && isChanged {
			err = s.store.Put(ctx, key, &b, record.Revision)
		}
		if !errors.Is(err, store.ErrChanged) {
			return &b, err
		}
	}
}
