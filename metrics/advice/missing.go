package advice

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// modelNames lists the models that have workers, or else those that had. A pipeline that has had none has one without a name.
func (p *Pipeline) modelNames() (names []string) {
	for _, w := range p.Workers {
		if w.Model != "" && !slices.Contains(names, w.Model) {
			names = append(names, w.Model)
		}
	}
	if names == nil {
		names = slices.Sorted(maps.Keys(p.Models))
	}
	if names == nil {
		return []string{""}
	}
	return names
}

// absentModel names a model that had workers and has none, or is empty.
func (p *Pipeline) absentModel() string {
	for _, name := range slices.Sorted(maps.Keys(p.Models)) {
		if !p.hasWorker(name) {
			return name
		}
	}
	return ""
}

// stoppedModels lists the models that have no worker, and need none while they have no job.
func (p *Pipeline) stoppedModels() []string {
	return slices.DeleteFunc(slices.Clone(p.OnDemand), p.hasWorker)
}

func (p *Pipeline) hasWorker(model string) bool {
	return slices.ContainsFunc(p.Workers, func(w metrics.Worker) bool { return w.Model == model })
}

// missingWorkers says what to start so that a model's jobs can run. lacked is the first stage that a job found missing, if that is known.
func (p *Pipeline) missingWorkers(model, lacked string) (items []Item) {
	if p.IsLoading {
		return []Item{{Finding, "The server was still loading its model. Nothing needs changing."}}
	}
	if model == "" {
		model = p.modelNames()[0]
	}
	workers := slices.DeleteFunc(slices.Clone(p.Workers), func(w metrics.Worker) bool { return w.Model != "" && w.Model != model })
	if i := slices.IndexFunc(workers, func(w metrics.Worker) bool { return w.AutoLayers && w.State != "" && w.State != "spare" }); i >= 0 {
		return []Item{{Finding, "The workers with --layers auto do not serve: " + workers[i].State + "."}}
	}
	gaps, part := p.missingLayers(workers), slices.IndexFunc(workers, func(w metrics.Worker) bool { return w.Layers != "" })
	var stages []string
	for _, stage := range p.stagesOf(workers, lacked) {
		switch {
		case slices.ContainsFunc(workers, func(w metrics.Worker) bool { return w.Stage == stage && w.State == "" }):
		case !isBuiltIn(stage):
			items = append(items, Item{Finding, fmt.Sprintf("Stage %s has no worker that takes jobs: start your program for it.", stage)})
		case len(gaps) > 0:
		case part >= 0 && workers[part].State != "" && workers[part].State != "draining":
			return []Item{{Finding, "Every layer has a worker, and the parts do not serve: " + workers[part].State + "."}}
		default:
			stages = append(stages, stage)
		}
	}
	isReady := func(w metrics.Worker) bool { return w.Stage == decode && w.State == "" }
	if len(gaps) > 0 && !slices.ContainsFunc(workers, isReady) {
		for _, gap := range gaps {
			text := fmt.Sprintf("Layers %s have no worker. %s", gap, p.startWorker("", "--layers "+gap.String(), model))
			items = append(items, Item{StartPart, text})
		}
	}
	if len(stages) > 0 {
		list := strings.Join(stages, ",")
		items = append(items, Item{StartStage, fmt.Sprintf("No worker takes jobs for %s. %s",
			strings.Join(stages, ", "), p.startWorker("", "--stage "+list, model))})
	}
	return items
}

// stagesOf returns the stages to look at. Only some jobs need encode, and a model whose workers have no other stage only embeds.
func (p *Pipeline) stagesOf(workers []metrics.Worker, lacked string) []string {
	generates := slices.ContainsFunc(workers, func(w metrics.Worker) bool { return w.Stage != encode })
	if lacked == encode || lacked == "" && len(workers) > 0 && !generates {
		return []string{encode}
	}
	if last := len(p.Stages) - 1; last > 0 && p.Stages[last] == encode {
		return p.Stages[:last]
	}
	return p.Stages
}

// missingLayers returns the ranges of a split model that none of its parts holds.
func (p *Pipeline) missingLayers(workers []metrics.Worker) (gaps []values.Layers) {
	var held []values.Layers
	layers := 0
	for _, row := range workers {
		part, isPart := values.ParseLayers(row.Layers)
		if w := p.worker(row.Replica); isPart && w != nil && row.State != "draining" {
			held, layers = append(held, part), max(layers, w.Layers)
		}
	}
	slices.SortFunc(held, func(a, b values.Layers) int { return a.First - b.First })
	next := 0
	for _, part := range append(held, values.Layers{First: layers}) {
		if part.First > next {
			gaps = append(gaps, values.Layers{First: next, Last: part.First - 1})
		}
		next = max(next, part.Last+1)
	}
	return gaps
}

// addMachine words the start of a worker on another machine.
func (p *Pipeline) addMachine(role, model string) string {
	return sentences(p.startWorker(" on another machine", role, model), p.reachFromAfar())
}

// startWorker words the start of a worker that pairs with the others of a model. role has its --stage or --layers.
func (p *Pipeline) startWorker(place, role, model string) string {
	m, isKnown := p.Models[model]
	if !isKnown {
		m.Name = model
	}
	var imageTokens, download string
	if m.ImageMaxTokens > 0 {
		imageTokens = fmt.Sprint("--image-max-tokens ", m.ImageMaxTokens)
	}
	if m.CacheDir != "" && place == "" && !strings.HasSuffix(m.Model, ".gguf") {
		download = "Add the other workers' --cache-dir, or it downloads or converts the model again."
	}
	m.CacheDir = ""
	command := sentences("sluice worker", role, modelFlag(m), flagIfSet("--kv-type", m.KVType),
		flagIfSet("--chat-template", m.ChatTemplate), imageTokens, p.addressFlags())
	return sentences(fmt.Sprintf("Start a worker%s%s: `%s`.", place, whereToRun(m), command), download)
}
