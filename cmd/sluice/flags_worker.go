package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/postprocess"
)

// workerFlags describe the stages of serve and worker.
type workerFlags struct {
	stages []string
	model  modelFlags
	engine engineFlags
	config stages.Config
}

func (f *workerFlags) register(flags *pflag.FlagSet) {
	f.model.register(flags)
	f.model.registerChat(flags)
	f.engine.register(flags)
	f.engine.registerLayers(flags, "hold only these layers, such as 0-11, or 1/2 for the first half; other workers hold the rest")
	transferFlag(flags, &f.config.Transfer)
	flags.StringVar(&f.config.Replica, "replica", "", "this worker's `name` in stats (default: host and process id)")
	flags.Var(folderPath(&f.config.SegmentDir, ""), "shm-dir",
		"folder for shared memory (default: /dev/shm, or the temporary folder)")
	flags.DurationVar(&f.config.ClockOffset, "clock-skew", 0, "set this worker's clock ahead, to test a pipeline")
	flags.Lookup("clock-skew").Hidden = true
}

func (f *workerFlags) chosenStages(builtIn []string) (chosen []string, err error) {
	for _, name := range f.stages {
		name = strings.TrimSpace(name)
		if !slices.Contains(builtIn, name) {
			return nil, wrongCall("there is no stage %q: use %s", name, strings.Join(builtIn, ", "))
		}
		if !slices.Contains(chosen, name) {
			chosen = append(chosen, name)
		}
	}
	if chosen == nil && f.engine.hasLayers() {
		return node.EngineStages(), nil
	}
	if chosen == nil {
		return nil, wrongCall("a worker needs --stage, with one or more of %s", strings.Join(builtIn, ", "))
	}
	return chosen, nil
}

// checkLayers refuses a part that lacks a stage.
func (f *workerFlags) checkLayers(stages []string) error {
	for _, needed := range node.EngineStages() {
		if f.engine.hasLayers() && !slices.Contains(stages, needed) {
			return wrongCall("--layers needs the stage %s too: a part keeps the KV of its layers, so it serves both %s",
				needed, strings.Join(node.EngineStages(), " and "))
		}
	}
	return nil
}

// start loads the model, and runs the named stages on the node. It tells watch how far it has come.
func (f *workerFlags) start(ctx context.Context, a *app, n *node.Node, names []string, watch func(status string)) error {
	watch("finding the model")
	f.model.watch = watch
	f.model.headerOnly = slices.Equal(names, []string{postprocess.Name})
	file, err := f.model.open(ctx, a)
	if err != nil {
		return err
	}
	watch("loading the weights")
	model, err := node.Load(ctx, file, names, f.engine.config(a, &f.model))
	if err != nil {
		return err
	}
	model.TuneRuntime()
	return n.Work(model, f.config)
}
