package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/encode"
	"github.com/sluice/sluice/stages/postprocess"
)

// workerFlags describe the stages of serve and worker.
type workerFlags struct {
	stages []string
	models modelList
	model  modelFlags // for each of them
	engine engineFlags
	vision visionFlags
	config stages.Config

	rejoinTimeout time.Duration
}

func (f *workerFlags) register(flags *pflag.FlagSet) {
	defer workerGroup.open(flags)()
	f.registerModels(flags)
	f.engine.register(flags)
	f.engine.registerLayers(flags, "hold only these layers, such as 0-11, 1/2 for the first half, or auto; other workers hold the rest")
	flags.Var(duration(&f.rejoinTimeout, 30*time.Second), "rejoin-timeout",
		"with --layers auto, how long to wait for a lost worker before the others take its layers")
	f.vision.register(flags)
	transferFlag(flags, &f.config.Transfer)
	flags.StringVar(&f.config.Replica, "replica", "", "this worker's `name` in stats (default: host and process id)")
	flags.Var(folderPath(&f.config.SegmentDir, ""), "shm-dir",
		"folder for shared memory (default: /dev/shm, or the temporary folder)")
	flags.DurationVar(&f.config.ClockOffset, "clock-skew", 0, "set this worker's clock ahead, to test a pipeline")
	flags.Lookup("clock-skew").Hidden = true
}

func (f *workerFlags) registerModels(flags *pflag.FlagSet) {
	defer modelGroup.open(flags)()
	flags.VarP(&f.models, "model", "m", modelUsage+"; NAME= before it renames it; repeat it to serve several")
	f.model.registerConversion(flags)
	f.model.registerChat(flags)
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
		return append(node.EngineStages(), encode.Name), nil
	}
	if chosen == nil {
		return nil, wrongCall("a worker needs --stage, with one or more of %s", strings.Join(builtIn, ", "))
	}
	return chosen, nil
}

// checkLayers refuses a part that lacks a stage, or would wait too long for another.
func (f *workerFlags) checkLayers(stages []string) error {
	if f.rejoinTimeout > protocol.MaxRejoinTimeout {
		return wrongCall("--rejoin-timeout can be at most %v", protocol.MaxRejoinTimeout)
	}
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
		{"layers", f.engine.hasLayers()}, {"chat-template", f.model.template != ""},
		{"pack FILE", isPath(options.Pack)}, {"expert-profile FILE", isPath(options.Profile)}, {"expert-trace", options.Trace != ""},
	} {
		if flag.isSet && len(f.models) > 1 {
			return wrongCall("--%s is for one model: give that model a 'sluice worker' of its own", flag.name)
		}
	}
	return nil
}

// open finds the models' files. The caller must close them, also after an error.
func (f *workerFlags) open(ctx context.Context, a *app, names []string) (files []node.NamedFile, _ error) {
	for _, m := range f.models.orDefault() {
		f.model.model = m.model
		file, err := f.model.open(ctx, a)
		if err != nil {
			return files, err
		}
		name := cmp.Or(m.name, file.ModelName())
		isTaken := slices.ContainsFunc(files, func(other node.NamedFile) bool { return other.Name == name })
		files = append(files, node.NamedFile{Name: name, File: file, Flags: f.model.public(&f.vision)})
		if isTaken {
			return files, wrongCall("two models have the name %s: give one another, with --model NAME=%s", name, m.model)
		}
		files[len(files)-1].Sight, err = node.OpenSight(file, f.vision.mode, f.vision.options, names, f.engine.config(a, &f.model))
		if err != nil {
			return files, err
		}
	}
	return files, nil
}

// start runs the named stages on the node. It tells watch how far it has come.
func (f *workerFlags) start(ctx context.Context, a *app, n *node.Node, names []string, watch func(status string)) error {
	phases := newPhases(watch, "finding the model")
	f.model.watch = phases.showTask
	f.model.headerOnly = slices.Equal(names, []string{postprocess.Name})
	if f.engine.hasLayers() {
		sees := f.vision.mode == node.VisionOn || f.vision.mode != node.VisionOff && f.engine.engine.Layers.HasFirst()
		f.model.part = &checkpoint.Part{HasProjector: sees}
	}
	if f.engine.engine.Layers.IsAuto() {
		return f.startAuto(ctx, a, n, names)
	}
	files, err := f.open(ctx, a, names)
	config := f.engine.config(a, &f.model)
	var first *node.NamedFile
	var later []node.NamedFile
	if err == nil {
		first, later, err = f.divide(files, names)
	}
	if err != nil {
		for _, opened := range files {
			opened.Close()
		}
		return err
	}
	if n.Orchestrator != nil {
		preferEncoders(n.Orchestrator, files)
	}
	f.config.VectorLengths = vectorLengths(files...)
	if first == nil {
		if n.Shared, err = node.Share(later, names, config); err != nil {
			return err
		}
		n.TuneRuntime()
		return n.WorkShared(n.Shared, f.config)
	}
	if len(later) > 0 {
		if n.Shared, err = node.ShareBeside(later, names, config); err != nil {
			first.Close()
			return err
		}
		config.Encoders = n.Shared.Beside
	}
	phases.enter("loading the weights")
	if n.Model, err = node.LoadSeeing(ctx, first.File, first.Sight, names, config); err != nil {
		return err
	}
	n.Model.Rename(first.Name)
	n.Model.Flags = first.Flags
	n.TuneRuntime()
	if err := n.Work(n.Model, f.config); err != nil || n.Shared == nil {
		return err
	}
	return n.WorkShared(n.Shared, f.config)
}

// startAuto offers the node for any of the model's layers.
func (f *workerFlags) startAuto(ctx context.Context, a *app, n *node.Node, names []string) error {
	m := f.models.orDefault()[0]
	f.model.model = m.model
	file, err := f.model.open(ctx, a)
	if err != nil {
		return err
	}
	f.model.watch("measuring this worker")
	return n.WorkAuto(ctx, file, node.AutoConfig{
		Open: func(watch func(status string)) (*gguf.File, error) {
			f.model.watch = watch
			return f.model.open(ctx, a)
		},
		Name: m.name, Flags: f.model.public(&f.vision), Stages: names, Vision: f.vision.mode, Pictures: f.vision.options,
		Engine: f.engine.config(a, &f.model), Worker: f.config, RejoinTimeout: f.rejoinTimeout, TunesRuntime: true,
	})
}

// divide picks the model to load now, if any: one that generates and is alone, or that has the GPU. The others load later.
func (f *workerFlags) divide(files []node.NamedFile, names []string) (first *node.NamedFile, later []node.NamedFile, _ error) {
	if !node.HasEngine(names) && slices.ContainsFunc(files, func(file node.NamedFile) bool { return file.Sight != nil }) {
		return nil, files, nil // there is no engine to plan for an image encoder
	}
	onGPU := f.engine.gpu.device == deviceCUDA
	for i, file := range files {
		generates := checkpoint.PurposeOf(&file.File.Header) == checkpoint.Generate
		switch {
		case generates && onGPU && first != nil:
			return nil, nil, wrongCall("--device cuda is for one model that generates text: give %s a 'sluice worker' of its own", file.Name)
		case generates && (onGPU || len(files) == 1):
			first = &files[i]
		default:
			later = append(later, file)
		}
	}
	if first == nil && (onGPU || f.engine.hasLayers()) {
		return nil, nil, wrongCall("--device cuda and --layers are for a model that generates text: others run whole, on the CPU")
	}
	return first, later, nil
}
