package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/engine/experts/simulate"
	"github.com/sluice/sluice/internal/host/wholefile"
)

func expertsSimulateCommand() *cobra.Command {
	var (
		config   = simulate.DefaultConfig()
		asJSON   bool
		plotPath string
	)
	cmd := &cobra.Command{
		Use:   "simulate TRACE",
		Short: "Replay a routing trace against caches of several sizes and policies",
		Long: `Replay a routing trace (a file, or - for stdin) against caches of several sizes and policies.
It prints one row for each cache fraction and policy, and needs no model.`,
		Example: `  sluice experts simulate trace.jsonl --fractions 0.25,0.5 --plot hits.png`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := config.Validate(); err != nil {
				return wrongCall("%w", err)
			}
			plotFormat, err := simulate.PlotFormat(plotPath)
			if plotPath != "" && err != nil {
				return wrongCall("--plot: %w", err)
			}
			t, err := readTrace(cmd, args[0])
			if err != nil {
				return err
			}
			rows, err := simulate.Run(cmd.Context(), t, config)
			if err != nil {
				return err
			}
			write := simulate.WriteTable
			if asJSON {
				write = simulate.WriteJSON
			}
			if err := write(cmd.OutOrStdout(), rows); err != nil || plotPath == "" {
				return err
			}
			title := fmt.Sprintf("%.80q, %s scope", t.Model, config.Scope)
			return wholefile.Write(plotPath, func(out io.Writer) error {
				return simulate.WritePlot(out, plotFormat, title, rows)
			})
		},
	}
	flags := cmd.Flags()
	defer commandGroup.open(flags)()
	number := func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }
	word := func(text string) (string, error) { return strings.ToLower(text), nil }
	flags.Var(&list[float64]{values: &config.Fractions, parse: number}, "fractions", "cache sizes, as shares of all experts")
	flags.Var(&list[string]{values: &config.Policies, parse: word}, "policies", "`policies` to compare")
	flags.Var(choice(&config.Scope, simulate.Global, simulate.Layer), "scope",
		"one shared cache, as Sluice has, or one for each layer and request")
	flags.IntVar(&config.RoundRows, "round-rows", config.RoundRows,
		"decode tokens in a round; more than one models a batch or a speculative step")
	flags.Float64Var(&config.ExpertMiB, "expert-mib", 0, "size of one expert (default: the trace's)")
	flags.Var(&list[float64]{values: &config.LinkGiBps, parse: number}, "link-gbps",
		"speeds, in GiB per second, of the links that a miss crosses; the slowest decides")
	flags.IntVar(&config.Adapt.Every, "adapt-every", config.Adapt.Every, "rounds between the adaptive policy's swaps")
	flags.IntVar(&config.Adapt.Swaps, "adapt-swaps", config.Adapt.Swaps, "max experts that adaptive swaps in a layer at a time")
	flags.Float64Var(&config.Adapt.Decay, "decay", config.Adapt.Decay, "factor on adaptive's use counts after each swap")
	flags.BoolVar(&asJSON, "json", false, "print JSON lines instead of a table")
	flags.Var(filePath(&plotPath, "", "png", "svg", "pdf", "jpg", "jpeg"), "plot", "also draw the hit rates to this .png, .svg, .pdf or .jpg file")
	return cmd
}

// list is a flag that takes values between commas or spaces, and may be repeated.
type list[T any] struct {
	values *[]T
	parse  func(string) (T, error)
	given  bool // the default has been replaced
}

func (l *list[T]) Type() string { return "list" }

func (l *list[T]) String() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(*l.values), "[]"), " ", ",")
}

func (l *list[T]) Set(text string) error {
	if !l.given {
		*l.values, l.given = nil, true
	}
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		value, err := l.parse(field)
		if err != nil {
			return fmt.Errorf("%q does not belong in this list", field)
		}
		*l.values = append(*l.values, value)
	}
	return nil
}
