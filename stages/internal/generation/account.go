package generation

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/kvedit"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

// Account makes a call of the sequence, and enters its usage in the task's ledger and report.
func Account(task *stages.Task, sequence *engine.Sequence, call func() (engine.Usage, error)) error {
	task.Watch(sequence.Progress)
	defer task.Watch(nil) // the sequence may pass to another stage

	since := time.Now()
	usage, err := call()
	task.Account(since, ledgerParts(usage))
	report := stages.Report{BatchID: usage.BatchID, BatchSize: usage.BatchSize, Lossy: usage.Lossy, Parts: usage.Parts}
	if usage.Experts != (metrics.Experts{}) { // a dense model has none
		report.Experts = new(usage.Experts)
	}
	task.Report(report)
	return Coded(err)
}

func ledgerParts(usage engine.Usage) map[string]time.Duration {
	parts := map[string]time.Duration{
		metrics.LedgerExpertWait: usage.ExpertWait, metrics.LedgerBatchWait: usage.BatchWait, metrics.LedgerTransfer: usage.Transfer,
	}
	if gpu := usage.Experts.GPU; gpu != nil {
		copyWait := min(usage.ExpertWait, time.Duration(gpu.CopyWaitMS*float64(time.Millisecond)))
		parts[metrics.LedgerExpertWait], parts[metrics.LedgerExpertCopy] = usage.ExpertWait-copyWait, copyWait
	}
	return parts
}

// Coded gives an error of the engine the code that a caller knows it by.
func Coded(err error) error {
	if errors.Is(err, engine.ErrContextExceeded) {
		return client.ErrContextExceeded.Withf("%v", err)
	}
	if errors.Is(err, kvedit.ErrRefused) {
		return client.ErrInvalidEdit.Withf("%v", err)
	}
	if errors.Is(err, paging.ErrNoRoom) {
		return client.ErrOverloaded.Withf("%v", err)
	}
	return err
}

// OutOfRange returns the index of the first token that a vocabulary of this size lacks, or -1.
func OutOfRange(tokens []int32, vocabularySize int) int {
	return slices.IndexFunc(tokens, func(token int32) bool { return token < 0 || int(token) >= vocabularySize })
}
