package orchestrator

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/history"
)

// errUnknownJob says why the history has no job with an id, and what its user may have meant.
func (o *Orchestrator) errUnknownJob(ctx context.Context, batch, id string, warnings []string) error {
	query := metrics.HistoryQuery{Batch: batch, Limit: metrics.MaxHistoryRows}
	switch {
	case batch == "" && wire.IsPrivateBatch(id):
		query.Batch = id
	case batch == "":
		query.Search = id
	}
	similar, _, _ := o.history.Search(ctx, history.Query{HistoryQuery: query}, o.askForUnsaved) // they only improve the message
	message := unknownID(id, similar)
	if batch != "" {
		message = unknownInBatch(batch, id, similar)
	}
	return client.ErrUnknownJob.Withf("%s", strings.Join(append([]string{message}, warnings...), "; "))
}

func unknownID(id string, similar []*metrics.Explanation) string {
	for _, job := range similar {
		switch {
		case job.Batch == id || wire.IsPrivateBatch(id):
			return fmt.Sprintf("%q is a batch, and no job: list its jobs with 'sluice stats --batch NAME'", id)
		case job.GivenID == id:
			return fmt.Sprintf("%q is the id of a job in the batch %q: give the batch's name too", id, job.Batch)
		}
	}
	return fmt.Sprintf("no job has the id %q: %s. A job in a batch needs the batch's name. "+
		"A refused request has no record, nor has a job that was running when its server died", id, history.Keeps)
}

func unknownInBatch(batch, id string, others []*metrics.Explanation) string {
	if len(others) == 0 {
		return fmt.Sprintf("no job of the batch %q has a record: %s", batch, history.Keeps)
	}
	message := fmt.Sprintf("the batch %q has no job with the id %q in the history", batch, id)
	// "3" most likely means "row 3", and not "row 13".
	isMeant := func(job *metrics.Explanation) bool {
		rest, endsSo := strings.CutSuffix(job.GivenID, id)
		return endsSo && strings.TrimRight(rest, "0123456789") == rest
	}
	if example := others[max(0, slices.IndexFunc(others, isMeant))].GivenID; example != "" {
		message += fmt.Sprintf(", but one with the id %q", example)
	}
	return message + ". 'sluice stats --batch NAME' lists its jobs: " + history.Keeps
}
