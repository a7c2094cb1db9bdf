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
	stages   []string
	model    modelFlags
	engine   engineFlags
	layers   layersFlag
	transfer *choice
	config   stages.Config
}

func (f *workerFlags) register(flags *pflag.FlagSet) {
	f.model.register(flags)
	f.model.registerChat(flags)
	f.engine.register(flags)
	flags.Var(&f.layers, "layers", "hold only these layers, such as 0-11, or a part, such as 1/2; other workers hold the rest")
	f.transfer = transferFlag(flags)
	flags.StringVar(&f.config.Replica, "replica", "", "this worker's `name` in stats (default: host and process id)")
	flags.StringVar(&f.config.SegmentDir, "shm-dir", "", "`folder` for shared memory (default: /dev/shm, or the temporary folder)")
	flags.DurationVar(&f.config.ClockOffset, "clock-skew", 0, "set this worker's clock ahead, to test a pipeline")
	flags.Lookup("clock-skew").Hidden = true
}

func (f *workerFlags) chosenStages(builtIn []string) (chosen []string, err error) {
	for _, name := range f.stages {
		if name = strings.TrimSpace(name); !slices.Contains(builtIn, name) {
			return nil, wrongCall("there is no stage %q: use %s", name, strings.Join(builtIn, ", "))
		}
		if !slices.Contains(chosen, name) {
			chosen = append(chosen, name)
		}
	}
	if chosen == nil && f.layers.text != "" {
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
		if f.layers.text != "" && !slices.Contains(stages, needed) {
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
	open := f.model.open
	if slices.Equal(names, []string{postprocess.Name}) {
		open = f.model.openHeader
	}
	file, err := open(ctx, a)
	if err != nil {
		return err
	}
	watch("loading the weights")
	config := f.engine.config(a, &f.model)
	config.Layers = f.layers.selection
	model, err := node.Load(ctx, file, names, config)
	if err != nil {
		return err
	}
	model.TuneRuntime()
	f.config.Transfer = f.transfer.value
	return n.Work(model, f.config)
}
