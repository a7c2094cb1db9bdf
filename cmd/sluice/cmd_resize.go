package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/resize"
	"github.com/sluice/sluice/internal/wire"
)

type resizeFlags struct {
	nats          natsFlags
	operatorToken string
	asJSON        bool
	memoryBytes   int64
	cache         expertAmount
}

func resizeCommand(a *app) *cobra.Command {
	var f resizeFlags
	var change resize.Change
	cmd := &cobra.Command{
		Use:   "resize [REPLICA]",
		Short: "Change the memory budget and the expert cache of a running worker",
		Long: `Change the memory budget and the expert cache of a running worker, while its jobs go on.

REPLICA is the worker's name in 'sluice stats'. Leave it out if only one worker has a model. The sizes mean what they
mean at a start, and one that is left out stays as it is. Without any, the command shows how the worker has divided
its memory.`,
		Example: `  sluice resize
  sluice resize --memory 6GiB
  sluice resize gpu-1 --memory 12GiB --expert-cache 40%`,
		// This runs before variables and the config file are applied. Their sizes are for a start, and must not cause a resize.
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("memory") {
				change.MemoryBytes = new(f.memoryBytes)
			}
			if cmd.Flags().Changed("expert-cache") {
				change.Cache = &resize.Cache{Bytes: f.cache.absolute, Share: f.cache.share}
			}
			return cobra.MaximumNArgs(1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.run(cmd.Context(), a, append(args, "")[0], change, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	defer commandGroup.open(flags)()
	flags.Var(byteSize(&f.memoryBytes), "memory", "new total RAM limit, such as 6GiB, or auto for most of the free RAM")
	flags.Var(amountOrShare("size", &f.cache, parseCacheBytes), "expert-cache",
		"new RAM for experts, such as 6GiB or 40% of them, or auto for what --memory leaves")
	flags.BoolVar(&f.asJSON, "json", false, "print the division as JSON")
	f.nats.register(flags)
	operatorTokenFlag(flags, &f.operatorToken)
	return cmd
}

func (f *resizeFlags) run(ctx context.Context, a *app, replica string, change resize.Change, out io.Writer) error {
	conn, err := f.nats.connect(a, "resize")
	if err != nil {
		return err
	}
	defer conn.Close()
	prefix := wire.Prefix(f.nats.prefix)
	worker, err := resize.Find(ctx, conn, prefix, replica)
	switch {
	case errors.Is(err, resize.ErrNoWorkers):
		return f.whyNoWorkers(ctx, conn)
	case err != nil:
		return err
	case change == resize.Change{}:
		return f.show(worker, out)
	}
	result, err := resize.Order(ctx, conn, prefix, worker, f.operatorToken, change)
	if err != nil {
		return err
	}
	if f.asJSON {
		return json.NewEncoder(out).Encode(result)
	}
	_, err = fmt.Fprintf(out, "%s\nResized %s in %v. A restart goes back to the flags that it is started with.\n",
		divisionTable(table.Row{worker.Replica, "before", "after"}, result.Before, result.After), worker.Replica,
		result.Took.Round(time.Millisecond))
	return err
}

func (f *resizeFlags) show(worker resize.Worker, out io.Writer) error {
	switch {
	case worker.Division == nil && worker.State != resize.Ready:
		return fmt.Errorf("%s is %s, and has not divided its memory", worker.Replica, worker.State)
	case worker.Division == nil:
		return fmt.Errorf("%s: %w", worker.Replica, node.ErrNoBudget)
	case f.asJSON:
		return json.NewEncoder(out).Encode(worker.Division)
	}
	_, err := fmt.Fprintln(out, divisionTable(table.Row{worker.Replica, "now"}, *worker.Division))
	return err
}

// whyNoWorkers tells a submitter, who gets the stats and cannot reach the workers in them, from an operator who has none.
func (f *resizeFlags) whyNoWorkers(ctx context.Context, conn *nats.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	if summary, err := client.New(conn, f.nats.prefix).Stats(ctx); err == nil && len(summary.Workers) > 0 {
		return errors.New("only an operator may resize: this login gets the stats and reaches none of the workers in them, " +
			"as a submitter does. Log in to NATS as the workers do, and check that they run this release")
	}
	return fmt.Errorf("no worker answers under the prefix %s: start one, or check --nats and --prefix", f.nats.prefix)
}

// divisionTable has a column for each of one process's divisions.
func divisionTable(header table.Row, divisions ...resize.Division) string {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault // a replica's name keeps its case
	t.AppendHeader(header)
	add := func(label string, cell func(resize.Division) string) {
		row := table.Row{label}
		for _, d := range divisions {
			row = append(row, cell(d))
		}
		if slices.ContainsFunc(row[1:], func(value any) bool { return value != "" }) {
			t.AppendRow(row)
		}
	}
	add("--memory", func(d resize.Division) string {
		if d.MemoryFrom != "--memory" {
			return fmt.Sprintf("%s (auto, from the %s)", sizeCell(d.MemoryBytes), d.MemoryFrom)
		}
		return sizeCell(d.MemoryBytes)
	})
	add("--expert-cache", func(d resize.Division) string { return cacheFlagCell(d.Cache) })
	add("Go heap", func(d resize.Division) string { return sizeCell(d.HeapBytes) })
	add("  for requests", func(d resize.Division) string { return sizeCell(d.RequestBytes) })
	for i := range divisions[0].Models {
		t.AppendSeparator()
		for _, row := range modelRows(divisions[0].Models[i]) {
			add(row.label, func(d resize.Division) string { return row.cell(d.Models[i]) })
		}
	}
	return t.Render()
}

type modelRow struct {
	label string
	cell  func(resize.Model) string // empty if the model has no such thing
}

func modelRows(first resize.Model) []modelRow {
	place := ""
	if first.GPU != "" {
		place = " in VRAM"
	}
	return []modelRow{
		{"model", func(m resize.Model) string { return m.Name }},
		{"layers", func(m resize.Model) string { return m.Layers }},
		{"share", func(m resize.Model) string {
			if !m.IsLoaded {
				return sizeCell(m.ShareBytes) + ", not loaded"
			}
			return sizeCell(m.ShareBytes)
		}},
		{"weights" + place, func(m resize.Model) string { return sizeCell(m.WeightBytes) }},
		{"expert cache", func(m resize.Model) string {
			if m.ExpertBytes == 0 {
				return ""
			}
			return fmt.Sprintf("%s, %d%% of the experts", sizeCell(m.CacheBytes), 100*m.CacheBytes/m.ExpertBytes)
		}},
		{"KV limit" + place, func(m resize.Model) string { return sizeCell(m.KVLimitBytes) }},
		{"prefix cache" + place, func(m resize.Model) string { return sizeCell(m.PrefixBytes) }},
		{"context", func(m resize.Model) string { return countCell(m.Context) }},
		{"max batch", func(m resize.Model) string { return countCell(m.MaxBatch) }},
		{"prefill chunk", func(m resize.Model) string { return countCell(m.PrefillChunk) }},
	}
}

func sizeCell(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return memory.FormatSize(bytes)
}

func countCell(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

func cacheFlagCell(c resize.Cache) string {
	switch {
	case c.Share > 0:
		return fmt.Sprintf("%.4g%%", 100*c.Share)
	case c.Bytes > 0:
		return sizeCell(c.Bytes)
	}
	return "auto"
}
