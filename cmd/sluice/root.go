package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/cmd/sluice/internal/spool"
	"github.com/sluice/sluice/internal/host/release"
	"github.com/sluice/sluice/internal/text/spelling"
)

// app is what all subcommands share. Its fields are set by the time a command's RunE is called.
type app struct {
	log      *slog.Logger
	logOut   io.Writer // stderr, or a spool in front of it
	logLevel slog.Level
	logJSON  bool
	started  bool // the command line and the settings were accepted
}

func rootCommand(a *app) *cobra.Command {
	var (
		configPath string
		format     = newChoice("text", "json")
		level      = newChoice("info", "debug", "warn", "error")
	)
	root := &cobra.Command{
		Use:   "sluice",
		Short: "Serve mixture-of-experts language models as a pipeline of stages on NATS",
		Long: `Sluice serves mixture-of-experts language models, also those larger than memory.

Each flag can also be a variable (--max-batch is SLUICE_MAX_BATCH) or a key in the --config file.`,
		Example:       `  sluice run "Why is the sky blue?"`,
		Version:       release.Name(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := applySettings(cmd); err != nil {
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
			return a.start(format.value, level.value)
		},
	}
	flags := root.PersistentFlags()
	flags.StringVar(&configPath, "config", "", "YAML `file` with flags as keys")
	flags.Var(format, "log-format", "form of the log on stderr")
	flags.Var(level, "log-level", "least severe level that is logged")
	root.SetFlagErrorFunc(suggestFlag)
	root.AddCommand(commands(a)...)
	return root
}

func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	var owners []string
	for _, other := range cmd.Root().Commands() {
		if other.Flags().Lookup(unknown.GetSpecifiedName()) != nil {
			owners = append(owners, other.Name())
		}
	}
	if len(owners) > 0 {
		return fmt.Errorf("%w; these commands have it: %s", err, strings.Join(owners, ", "))
	}
	return fmt.Errorf("%w; did you mean %q?", err, "--"+spelling.Nearest(unknown.GetSpecifiedName(), settableFlags(cmd.Flags())))
}

func (a *app) start(logFormat, logLevel string) error {
	if err := a.logLevel.UnmarshalText([]byte(logLevel)); err != nil {
		return err
	}
	a.logJSON, a.started = logFormat == "json", true
	a.logTo(os.Stderr)
	return nil
}

func (a *app) logTo(out io.Writer) {
	options := &slog.HandlerOptions{Level: a.logLevel}
	a.logOut, a.log = out, slog.New(slog.NewTextHandler(out, options))
	if a.logJSON {
		a.log = slog.New(slog.NewJSONHandler(out, options))
	}
}

// spooled returns an app whose log never blocks. A server logs while it holds locks, so a paused
// terminal or a stuck collector would stop all its jobs. The caller must flush before it exits.
func (a app) spooled() (_ *app, flush func()) {
	out := spool.New(os.Stderr, func(writes int) { a.log.Warn("stderr was not read, so log entries were dropped", "entries", writes) })
	a.logTo(out)
	return &a, func() { out.Flush(5 * time.Second) }
}

// report prints the error that ends the process, on one line.
func (a *app) report(err error) {
	if a.logJSON {
		a.log.Error(err.Error())
		return
	}
	fmt.Fprintln(os.Stderr, "sluice:", strings.Join(strings.FieldsFunc(err.Error(), isControl), " "))
}

func isControl(r rune) bool { return r < ' ' || 0x7f <= r && r < 0xa0 }
