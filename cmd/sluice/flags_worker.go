package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/postprocess"
)

// workerFlags describe the stages of serve and worker.
type workerFlags struct {
	stages []string
	models modelList
	model  modelFlags // for each of them
	engine engineFlags
	config stages.Config
}

func (f *workerFlags) register(flags *pflag.FlagSet) {
	flags.VarP(&f.models, "model", "m", modelUsage+"; NAME= before it renames it; repeat it to serve several")
	f.model.registerConversion(flags)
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

// checkModels refuses, beside several models, the flags that are for one.
func (f *workerFlags) checkModels() error {
	options := f.engine.experts.options("")
	isPath := func(text string) bool { return text != "" && text != experts.Auto && text != experts.Off }
	for _, flag := range []struct {
		name  string
		isSet bool
	}{
		{"layers", f.engine.hasLayers()}, {"device cuda", f.engine.gpu.device == deviceCUDA}, {"chat-template", f.model.template != ""},
		{"pack FILE", isPath(options.Pack)}, {"expert-profile FILE", isPath(options.Profile)}, {"expert-trace", options.Trace != ""},
	} {
		if flag.isSet && len(f.models) > 1 {
			return wrongCall("--%s is for one model: give that model a 'sluice worker' of its own", flag.name)
		}
	}
	return nil
}

// open finds the models' files. The caller must close them, also after an error.
func (f *workerFlags) open(ctx context.Context, a *app) (files []node.NamedFile, _ error) {
	for _, m := range f.models.orDefault() {
		f.model.model = m.model
		file, err := f.model.open(ctx, a)
		if err != nil {
			return files, err
		}
		name := cmp.Or(m.name, file.ModelName())
		isTaken := slices.ContainsFunc(files, func(other node.NamedFile) bool { return other.Name == name })
		files = append(files, node.NamedFile{Name: name, File: file})
		if isTaken {
			return files, wrongCall("two models have the name %s: give one another, with --model NAME=%s", name, m.model)
		}
	}
	return files, nil
}

// start runs the named stages on the node. It loads a single model now, and several as they are needed. It tells watch how far it
// has come.
func (f *workerFlags) start(ctx context.Context, a *app, n *node.Node, names []string, watch func(status string)) error {
	watch("finding the model")
	f.model.watch = watch
	f.model.headerOnly = slices.Equal(names, []string{postprocess.Name})
	files, err := f.open(ctx, a)
	if err != nil {
		for _, opened := range files {
			opened.File.Close()
		}
		return err
	}
	config := f.engine.config(a, &f.model)
	if len(files) > 1 {
		shared, err := node.Share(files, names, config)
		if err != nil {
			return err
		}
		shared.TuneRuntime()
		return n.WorkShared(shared, f.config)
	}
	watch("loading the weights")
	model, err := node.Load(ctx, files[0].File, names, config)
	if err != nil {
		return err
	}
	model.Rename(files[0].Name)
	model.TuneRuntime()
	return n.Work(model, f.config)
}
