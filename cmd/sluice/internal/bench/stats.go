package bench

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/metrics"
)

const (
	pollInterval = 50 * time.Millisecond
	statsTimeout = 10 * time.Second
)

// StatsFunc returns a pipeline's summary.
type StatsFunc func(context.Context) (metrics.Summary, error)

// Warming reports whether a worker's expert cache is still being filled. A server that does not say is taken as warm.
func (stats StatsFunc) Warming(ctx context.Context) bool {
	workers, _ := stats.workers(ctx)
	return slices.ContainsFunc(workers, func(w metrics.Worker) bool {
		return w.Engine != nil && w.Engine.ExpertCache != nil && w.Engine.ExpertCache.Warming
	})
}

// workers waits until one has described its engine, which a fresh worker does only after a heartbeat.
func (stats StatsFunc) workers(ctx context.Context) ([]metrics.Worker, error) {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	for {
		summary, err := stats(ctx)
		if slices.ContainsFunc(summary.Workers, func(w metrics.Worker) bool { return w.Engine != nil }) {
			return summary.Workers, nil
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		time.Sleep(pollInterval)
	}
}
