package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/cmd/sluice/internal/modelcache"
	"github.com/sluice/sluice/internal/checkpoint/hub"
	"github.com/sluice/sluice/internal/host/progress"
)

func modelsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "models",
		Short: "List, delete and check the models on this machine",
		Args:  cobra.NoArgs,
		RunE:  showHelp,
	}
	cmd.AddCommand(modelsListCommand(), modelsRemoveCommand(), modelsVerifyCommand(a))
	return cmd
}

// withCache makes a command that works on the stored models.
func withCache(cmd *cobra.Command, run func(cache *modelcache.Cache, args []string) error) *cobra.Command {
	defer commandGroup.open(cmd.Flags())()
	var dir string
	cacheDirFlag(cmd.Flags(), &dir)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		cache, err := modelcache.Read(dir, hub.FromEnvironment())
		if err != nil {
			return err
		}
		return run(cache, args)
	}
	return cmd
}

func modelsListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "Show each model's downloads, conversions, packs and profiles, with their sizes",
		Args:    cobra.NoArgs,
	}
	defer commandGroup.open(cmd.Flags())()
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with the path of each file")
	return withCache(cmd, func(cache *modelcache.Cache, _ []string) error {
		if asJSON {
			return cache.WriteJSON(cmd.OutOrStdout())
		}
		return cache.WriteTables(cmd.OutOrStdout())
	})
}

type removeFlags struct {
	parts                []string
	orphans, yes, dryRun bool
}

func modelsRemoveCommand() *cobra.Command {
	var f removeFlags
	cmd := &cobra.Command{
		Use:   "rm NAME...",
		Short: "Delete a model's conversions, packs and profiles",
		Long: `Delete what Sluice has made of a model. It says what it will delete, and asks first. It deletes only in --cache-dir,
so downloads in Hugging Face's cache and your own files stay. It refuses a model that another process is using.`,
		Example: `  sluice models rm HuggingFaceTB/SmolLM2-135M-Instruct
  sluice models rm ibm-granite/granite-3.1-1b-a400m-instruct --only bf16 --dry-run
  sluice models rm ./model.gguf --only pack --yes`,
	}
	flags := cmd.Flags()
	defer commandGroup.open(flags)()
	flags.Var(choices(&f.parts, modelcache.Parts()...), "only",
		"delete only this conversion with what was made from it, or only this kind of file; may be repeated")
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask; without a terminal this is required")
	flags.BoolVar(&f.dryRun, "dry-run", false, "say what would be deleted, and delete nothing")
	flags.BoolVar(&f.orphans, "orphans", false, "delete the packs and profiles of all models that are not in the cache")
	return withCache(cmd, func(cache *modelcache.Cache, names []string) error {
		return f.run(cmd.Context(), cmd.OutOrStdout(), cache, names)
	})
}

func (f *removeFlags) run(ctx context.Context, out io.Writer, cache *modelcache.Cache, names []string) error {
	if len(names) == 0 && !f.orphans {
		return wrongCall("name a model; 'sluice models list' shows them")
	}
	models, err := cache.Find(names)
	if tagged, ok := errors.AsType[*modelcache.TagError](err); ok {
		return fmt.Errorf("%w; to delete it: sluice models rm %s --only %s", err, tagged.Model, tagged.Quant)
	}
	if err != nil {
		return err
	}
	if f.orphans {
		models = append(models, cache.Orphans()...)
	}
	removal := cache.Plan(models, f.parts)
	fmt.Fprint(out, removal)
	if removal.IsEmpty() {
		_, err := fmt.Fprintln(out, "There is nothing to delete.")
		return err
	}
	if err := removal.Check(); err != nil {
		return err
	}
	switch {
	case f.dryRun:
		_, err := fmt.Fprintf(out, "This would free %s. Nothing was deleted.\n", removal.Size())
		return err
	case f.yes:
	case !isTerminal(os.Stdin):
		return wrongCall("nothing was deleted: there is no terminal to ask on, so add --yes")
	case !confirm(ctx, os.Stdin, os.Stderr, "Delete "+removal.Size()+"?"):
		return errors.New("nothing was deleted")
	}
	if err := removal.Do(); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "Deleted %s.\n", removal.Size())
	return err
}

// confirm asks a question to which only a whole line of y or yes agrees.
func confirm(ctx context.Context, in io.Reader, out io.Writer, question string) bool {
	fmt.Fprint(out, question, " [y/N] ")
	answered := make(chan string, 1)
	go func() { // a read from a terminal cannot be cancelled
		line, _ := bufio.NewReader(in).ReadString('\n')
		answered <- line
	}()
	var line string
	select {
	case line = <-answered:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(line, "\n") {
		fmt.Fprintln(out)
		return false
	}
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(line)))
}

func modelsVerifyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [NAME...]",
		Short: "Check the files of some or all models against their checksums",
		Long: `Read the downloads, conversions and packs of the named models, or of all, and compare them with their checksums.
It says how to mend a damaged file, and then exits with status 1. It uses no network.`,
	}
	return withCache(cmd, func(cache *modelcache.Cache, names []string) error {
		models, err := cache.Find(names)
		if tagged, ok := errors.AsType[*modelcache.TagError](err); ok {
			return fmt.Errorf("%w; to check it with the rest: sluice models verify %s", err, tagged.Model)
		}
		if err != nil {
			return err
		}
		if len(names) == 0 {
			models = cache.All()
		}
		return cache.Verify(cmd.Context(), models, cmd.OutOrStdout(), progress.To(os.Stderr, a.log))
	})
}
