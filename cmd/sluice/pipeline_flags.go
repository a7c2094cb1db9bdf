package main

import (
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/metrics/tables"
)

// transferFlag adds --transfer.
func transferFlag(flags *pflag.FlagSet) *choice {
	transfer := newChoice("auto", "shm", "nats")
	flags.Var(transfer, "transfer", "how KV travels from prefill to decode, in one process too, and hidden states between the parts of a split model")
	return transfer
}

// logStatsFlag adds --log-stats.
func logStatsFlag(flags *pflag.FlagSet) *choice {
	mode := newChoice(string(tables.Summary), string(tables.Request), string(tables.Off))
	flags.Var(mode, "log-stats", "which tables go to the log; request adds those of each job")
	return mode
}

func (a *app) statsLogger(mode string) *tables.Logger {
	options := tables.Options{Mode: tables.Mode(mode), Out: a.logOut}
	if a.logJSON {
		options.Records = a.log
	}
	return tables.NewLogger(options)
}
