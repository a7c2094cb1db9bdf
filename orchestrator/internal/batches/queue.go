package batches

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

const queueTimeout = 30 * time.Second

// jobState is the queue's reply about a job: a status, or else its result.
type jobState struct {
	client.Result
	Status string
	// CancelledThrough is set if the job's batch has been cancelled or forgotten.
	CancelledThrough uint64 `json:"cancelled_through"`
	sizeBytes        int64
}

// lookUp asks the queue about a job. Sender.Wait would need the job in memory for as long as it waits, and send it again after an
// operator has removed it.
func (s *Service) lookUp(ctx context.Context, batch, id string) (state jobState, err error) {
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	query, _ := json.Marshal(wire.Query{Batch: batch, ID: wire.JobID(id)}) // strings cannot fail
	reply, err := s.conn.RequestWithContext(ctx, s.config.Prefix.Result(), query)
	if err == nil {
		err = json.Unmarshal(reply.Data, &state)
		state.sizeBytes = int64(len(reply.Data))
	}
	if err == nil && state.Status == "" && state.Queue == nil {
		err = state.Err()
	}
	if err != nil {
		return state, errors.New("the queue does not answer: " + err.Error()) // whatever its code, it is no job's error
	}
	return state, nil
}

// askQueue calls CancelBatch or ForgetBatch, for which a batch without jobs is no error.
func askQueue(ctx context.Context, request func(context.Context, string) (client.BatchStatus, error), batch string) error {
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	if _, err := request(ctx, batch); !errors.Is(err, client.ErrUnknownBatch) {
		return err
	}
	return nil
}

// noticeOperator cancels a batch that was cancelled or forgotten in the queue, and then fails with errCancelled.
func (r run) noticeOperator(ctx context.Context, b *Batch) error {
	if b.isCancelled() || !b.Finalizing.IsZero() {
		return nil
	}
	state, err := r.lookUp(ctx, b.ID, "none") // any job would do
	if err != nil || state.CancelledThrough == 0 {
		return err
	}
	_, err = r.changeIf(ctx, func(b *Batch) bool {
		if b.isCancelled() || !b.Finalizing.IsZero() {
			return false
		}
		b.Cancelling, b.Notice = time.Now(), &problem{"cancelled_by_operator", "the server's operator cancelled or forgot the batch"}
		return true
	})
	if err != nil {
		return err
	}
	return errCancelled
}
