package generation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/kvedit"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

// encodeStage has the time that a prompt waits for the rows of its pictures.
const encodeStage = "encode"

// Owner describes a task's job to the engine.
func Owner(task *stages.Task) rank.Owner {
	job, origin := task.Job(), task.Origin()
	return rank.Owner{
		AskedTokens: *cmp.Or(job.MaxTokens, new(0)),
		Tenant:      fmt.Sprintf("%q %q %q", origin.Credential, job.User, job.CacheSalt),
		Request:     origin.Request, Queued: origin.Queued, Priority: job.Priority, IsLease: job.Lease != nil,
	}
}

// Account runs call, which makes one call of the sequence, and enters its usage in the task's ledger and report.
func Account(task *stages.Task, sequence *engine.Sequence, call func() error) error {
	task.Watch(sequence.Progress)
	defer task.Watch(nil) // the sequence may pass to another stage

	meter := sequence.Meter()
	defer task.Meter(func() (map[string]time.Duration, stages.Report) {
		usage := meter.Usage()
		return ledgerEntries(usage), reportOf(usage)
	})()
	return Coded(call())
}

func reportOf(usage engine.Usage) stages.Report {
	report := stages.Report{
		BatchID: usage.BatchID, BatchSize: usage.BatchSize, Lossy: usage.Lossy, Parts: usage.Parts,
		DraftedTokens: usage.DraftedTokens, AcceptedTokens: usage.AcceptedTokens,
	}
	if usage.KVWantedTokens > 0 {
		report.Figures = metrics.Figures{metrics.FigureKVWanted: {Value: float64(usage.KVWantedTokens), Merge: metrics.Last}}
	}
	if usage.Experts != (metrics.Experts{}) { // a dense model has none
		report.Experts = new(usage.Experts)
	}
	return report
}

func ledgerEntries(usage engine.Usage) map[string]time.Duration {
	entries := map[string]time.Duration{
		metrics.LedgerExpertWait: usage.ExpertWait, metrics.LedgerBatchWait: usage.BatchWait,
		metrics.LedgerTransfer: usage.Transfer,
	}
	if usage.RowWait > 0 {
		entries[encodeStage] = usage.RowWait
	}
	if usage.HasTable {
		entries[metrics.LedgerTableWait] = usage.TableWait
	}
	if gpu := usage.Experts.GPU; gpu != nil {
		copyWait := min(usage.ExpertWait, time.Duration(gpu.CopyWaitMS*float64(time.Millisecond)))
		entries[metrics.LedgerExpertWait], entries[metrics.LedgerExpertCopy] = usage.ExpertWait-copyWait, copyWait
	}
	return entries
}

// Coded gives an error of the engine the code that a caller knows it by.
func Coded(err error) error {
	var tooLong *engine.ContextError
	switch {
	case errors.As(err, &tooLong):
		return client.ErrContextExceeded.Withf("%s", wire.ContextMessage(tooLong.Tokens, tooLong.Context))
	case errors.Is(err, engine.ErrSpans):
		return client.ErrInvalidJob.Withf("%v", err)
	case errors.Is(err, engine.ErrNoRowSource): // only prefill can get rows, so the job goes back there
		return protocol.ErrRestart.Withf("%v", err)
	case errors.Is(err, kvedit.ErrRefused):
		return client.ErrInvalidEdit.Withf("%v", err)
	case errors.Is(err, paging.ErrNoRoom):
		return client.ErrOverloaded.Withf("%v", err)
	}
	return err
}

// OutOfRange returns the index of the first token that a vocabulary of this size lacks, or -1.
func OutOfRange(tokens []int32, vocabularySize int) int {
	return slices.IndexFunc(tokens, func(token int32) bool { return token < 0 || int(token) >= vocabularySize })
}
