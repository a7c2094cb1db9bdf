package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/experts/calibrate"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/host/progress"
)

type packFlags struct {
	model                  modelFlags
	part                   engineFlags // only its layers
	output, trace, profile string
}

func expertsPackCommand(a *app) *cobra.Command {
	var f packFlags
	cmd := &cobra.Command{
		Use:   "pack [MODEL]",
		Short: "Write a side file from which experts load faster, and print its path",
		Long: `Write a copy of the model's experts in which each one's matrices lie together, aligned, in the kernels' layout.
A miss is then read straight into the cache. Experts that are used together are stored together, by the routing
in --trace or from 'sluice experts calibrate'; with neither, they keep the model's order.`,
		Example: `  sluice experts pack --model model.gguf`,
		Args:    cobra.MaximumNArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd, a, args) },
	}
	defer commandGroup.open(cmd.Flags())()
	f.model.register(cmd.Flags())
	f.part.registerLayers(cmd.Flags(), "pack only the experts of a worker with these --layers, such as 0-11, or 1/2 for the first half")
	cmd.Flags().VarP(filePath(&f.output, ""), "output", "o",
		"file to write (default: one in --cache-dir, where it is found without --pack)")
	cmd.Flags().Var(filePath(&f.trace, ""), "trace", "routing trace file to order the experts by")
	cmd.Flags().Var(filePath(&f.profile, experts.Auto), "expert-profile", "the profile file that calibration was given")
	return cmd
}

func (f *packFlags) run(cmd *cobra.Command, a *app, args []string) error {
	f.model.model = f.model.named(args)
	options := experts.Options{Pack: f.output, Profile: pathOrWord(f.profile)}
	m, err := openExpertsOf(cmd.Context(), a, &f.model, options, f.part.engine.Layers)
	if err != nil {
		return err
	}
	defer m.file.Close()
	if m.files.Pack == "" {
		return wrongCall("name a file with --output, or a folder with --cache-dir")
	}
	clusters, err := f.clusters(cmd, a, m)
	if err != nil {
		return err
	}
	err = experts.WritePack(cmd.Context(), m.file, m.shape, m.files.Pack, clusters, progress.To(os.Stderr, a.log))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), m.files.Pack)
	return err
}

func (f *packFlags) clusters(cmd *cobra.Command, a *app, m *expertModel) (profile.Clusters, error) {
	if f.trace != "" {
		t, err := m.readTrace(cmd, f.trace)
		if err != nil {
			return nil, err
		}
		return calibrate.Clusters(t), nil
	}
	clusters, err := profile.LoadClusters(m.files.Clusters, m.files.Model)
	if errors.Is(err, fs.ErrNotExist) {
		a.log.Info("packing the experts in the model's order; with --trace, those that are used together are stored together")
		return profile.Unclustered(m.layers(), m.shape.Experts), nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; run 'sluice experts calibrate' again", m.files.Clusters, err)
	}
	return clusters, nil
}
