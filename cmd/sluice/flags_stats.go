package main

import (
	"cmp"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/tables"
)

// logStatsFlag registers --log-stats. An empty initial leaves the choice to [input.statsMode].
func logStatsFlag(flags *pflag.FlagSet, mode *string, initial tables.Mode, usage string) {
	defer generalGroup.open(flags)()
	value := choice(mode, string(tables.Brief), string(tables.Summary), string(tables.Request), string(tables.Off))
	flags.Var(value.startingAs(string(initial)), "log-stats", usage)
}

// statsMode is what --log-stats says, or else the default for this input.
func (in *input) statsMode(given string) tables.Mode {
	if in.batch != nil {
		return cmp.Or(tables.Mode(given), tables.Summary)
	}
	return cmp.Or(tables.Mode(given), tables.Brief)
}

// logJob shows a job's stats. It comes after the job's text, so as not to interrupt that.
// recorded looks up the orchestrator's record, which also has advice, and the tokens of a job that failed. It may return nil.
func (in *input) logJob(stats *tables.Logger, mode tables.Mode, result client.Result, recorded func() *metrics.Request) {
	if result.Stats == nil {
		return
	}
	usage := cmp.Or(result.Usage, &client.Usage{})
	record := metrics.Request{
		ID: result.ID, Model: result.Model, FinishReason: result.FinishReason, ErrorCode: cmp.Or(result.Error, &client.Error{}).Code,
		PromptTokens: usage.PromptTokens, CompletionTokens: usage.CompletionTokens, Stats: *result.Stats,
	}
	switch {
	case mode == tables.Request:
		stats.Request(record)
	case mode == tables.Brief && in.chat:
		stats.BriefLine(*cmp.Or(recorded(), &record))
	case mode == tables.Brief && in.batch == nil:
		stats.Brief(*cmp.Or(recorded(), &record))
	}
}
