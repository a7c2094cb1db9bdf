package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/experts/trace"
	"github.com/sluice/sluice/internal/engine/model"
)

func expertsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "experts",
		Short: "Tools to size and tune the cache of experts, for a model larger than memory",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return wrongCall("name a tool: trace, simulate, calibrate or pack")
		},
	}
	cmd.AddCommand(expertsTraceCommand(a), expertsSimulateCommand(), expertsCalibrateCommand(a), expertsPackCommand(a))
	return cmd
}

// expertModel is an open model that has experts.
type expertModel struct {
	file  *gguf.File
	shape experts.Shape
	files experts.Files
}

func openExperts(ctx context.Context, a *app, flags *modelFlags, options experts.Options) (*expertModel, error) {
	return openExpertsOf(ctx, a, flags, options, model.Selection{})
}

// openExpertsOf opens some layers of the model, and downloads no others.
func openExpertsOf(ctx context.Context, a *app, flags *modelFlags, options experts.Options, layers model.Selection) (_ *expertModel, err error) {
	if layers != (model.Selection{}) {
		flags.part = &checkpoint.Part{}
	}
	file, err := flags.open(ctx, a)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			file.Close()
		}
	}()
	described, err := model.Describe(file)
	if err != nil {
		return nil, err
	}
	if described.Experts == 0 {
		return nil, fmt.Errorf("%s is a dense model: it has no experts", file.Path)
	}
	if err := described.Select(layers); err != nil {
		return nil, fmt.Errorf("--layers: %w", err)
	}
	if described.ExpertShape.Sizes(options).All == 0 {
		return nil, fmt.Errorf("layers %s of %s have no experts", described.Range, file.Path)
	}
	if err := file.Fetch(ctx, described.Tensors(described.Range)); err != nil {
		return nil, err
	}
	options.CacheDir = flags.cacheDir
	files, err := options.Files(file, described.ExpertShape)
	return &expertModel{file, described.ExpertShape, files}, err
}

// layers counts those that have experts.
func (m *expertModel) layers() int { return m.files.Model.Keys / m.shape.Experts }

// readTrace refuses a trace that cannot be of this model.
func (m *expertModel) readTrace(cmd *cobra.Command, path string) (*trace.Trace, error) {
	t, err := readTrace(cmd, path)
	if err == nil && (t.Layers != m.layers() || t.Experts != m.shape.Experts) {
		return nil, fmt.Errorf("%s is of a model with %d layers of %d experts, and this one has %d of %d",
			path, t.Layers, t.Experts, m.layers(), m.shape.Experts)
	}
	return t, err
}

func readTrace(cmd *cobra.Command, path string) (*trace.Trace, error) {
	if path == "-" {
		return trace.Read(cmd.InOrStdin())
	}
	return trace.ReadFile(path)
}
