package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/cmd/sluice/internal/spool"
	"github.com/sluice/sluice/internal/host/release"
	"github.com/sluice/sluice/metrics/tables"
)

// app is what all subcommands share. Its fields are set by the time a command's RunE is called.
type app struct {
	log                 *slog.Logger
	logOut              io.Writer // stderr, or a spool in front of it
	logFormat, logLevel string
	skippedKeys         []string // of the config file, which belong to other commands
	started             bool     // the command line and the settings were accepted
}

func rootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "sluice",
		Short: "Serve mixture-of-experts language models as a pipeline of stages on NATS",
		Long: `Sluice serves mixture-of-experts language models, also those larger than memory.

Start with 'run' to ask a model, or 'serve' for a server with OpenAI's API. A request is called a job. It passes
through a pipeline of stages (prefill, decode, postprocess) that talk over NATS, a message broker that is built in.

Each flag can also be an environment variable (--max-batch is SLUICE_MAX_BATCH) or a key in the --config file.`,
		Example:            `  sluice run "Why is the sky blue?"`,
		Version:            release.Name(),
		SilenceErrors:      true,
		SilenceUsage:       true,
		DisableSuggestions: true, // checkCommand makes them
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Name() == cobra.ShellCompRequestCmd {
				prepareCompletion(cmd.Root())
				return nil
			}
			if a.skippedKeys, err = applySettings(cmd); err != nil {
				return err
			}
			// Cobra checks these after this hook, where a failure would no longer count as a wrong call.
			if err := cmd.ValidateRequiredFlags(); err != nil {
				return err
			}
			if err := cmd.ValidateFlagGroups(); err != nil {
				return err
			}
			if err := checkFlags(cmd.Flags()); err != nil {
				return err
			}
			a.started = true
			a.logTo(os.Stderr)
			a.warnOfUnknownVariables(cmd.Root())
			return nil
		},
	}
	flags := root.PersistentFlags()
	defer generalGroup.open(flags)()
	flags.Var(filePath(new(string), "", "yaml", "yml"), "config", "YAML file of settings, with flag names as keys")
	flags.Var(choice(&a.logFormat, "text", "json"), "log-format", "format of the log on stderr")
	flags.Var(choice(&a.logLevel, "info", "debug", "warn", "error"), "log-level", "lowest level to log")
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.SetUsageFunc(printUsage)
	root.SetFlagErrorFunc(suggestFlag)
	root.AddCommand(
		runCommand(a), serveCommand(a), orchestratorCommand(a), workerCommand(a), submitCommand(a), queueCommand(a),
		statsCommand(a), resizeCommand(a), explainCommand(a),
		pullCommand(a), modelsCommand(a), convertCommand(a), inspectCommand(a), tokenizeCommand(a), perplexityCommand(a),
		benchCommand(a), expertsCommand(a), versionCommand(),
	)
	return root
}

// execute runs the command that args name, and returns it.
func execute(ctx context.Context, root *cobra.Command, args []string) (*cobra.Command, error) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.RunE = showHelp // cobra checks only the arguments of a command that runs
	if parent, err := checkCommand(root, args); err != nil {
		return parent, err
	}
	root.SetArgs(args)
	return root.ExecuteContextC(ctx)
}

func (a *app) logTo(out io.Writer) {
	var level slog.Level
	_ = level.UnmarshalText([]byte(a.logLevel)) // the flag takes only known levels
	options := &slog.HandlerOptions{Level: level}
	a.logOut, a.log = out, slog.New(slog.NewTextHandler(out, options))
	if a.logFormat == "json" {
		a.log = slog.New(slog.NewJSONHandler(out, options))
	}
}

func (a *app) statsLogger(mode tables.Mode) *tables.Logger {
	options := tables.Options{Mode: mode, Out: a.logOut}
	if a.logFormat == "json" {
		options.Records = a.log
	}
	return tables.NewLogger(options)
}

// spooled returns an app whose log never blocks. A server logs while it holds locks, so a paused
// terminal or a stuck collector would stop all its jobs. The caller must flush before it exits.
func (a app) spooled() (_ *app, flush func()) {
	out := spool.New(os.Stderr, func(n int) { a.log.Warn("stderr was not read, so log entries were dropped", "entries", n) })
	a.logTo(out)
	return &a, func() { out.Flush(5 * time.Second) }
}

// report prints the error that ends the process, on one line.
func (a *app) report(err error) {
	if a.started && a.logFormat == "json" {
		a.log.Error(err.Error())
		return
	}
	fmt.Fprintln(os.Stderr, "sluice:", strings.Join(strings.FieldsFunc(err.Error(), unicode.IsControl), " "))
}
