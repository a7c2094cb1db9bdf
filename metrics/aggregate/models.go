package aggregate

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// modelLabel is vLLM's. Its values are names that workers announce or the operator configures, and never a request's own text.
const modelLabel = "model_name"

// countModel adds a job that has ended to its model's sums.
func (t *totals) countModel(r *metrics.Request) {
	m := metrics.ModelSummary{Name: r.Model, PromptTokens: int64(r.PromptTokens), CompletionTokens: int64(r.CompletionTokens)}
	if r.ErrorCode != "" {
		m.Failed = 1
	} else {
		m.Requests, m.TotalMS = 1, r.Stats.E2E.TotalMS
	}
	t.addModel(m)
}

// addModel keeps t.Models sorted by name.
func (t *totals) addModel(m metrics.ModelSummary) {
	i, found := slices.BinarySearchFunc(t.Models, m, func(a, b metrics.ModelSummary) int { return cmp.Compare(a.Name, b.Name) })
	if !found {
		if m.Name != "" && len(m.Name) <= wire.MaxModelBytes && len(t.Models) < wire.MaxModels {
			t.Models = slices.Insert(t.Models, i, m)
		}
		return
	}
	sum := &t.Models[i]
	sum.Requests += m.Requests
	sum.Failed += m.Failed
	sum.PromptTokens += m.PromptTokens
	sum.CompletionTokens += m.CompletionTokens
	sum.TotalMS += m.TotalMS
}

func (s *scrape) addModels(models []metrics.ModelSummary) {
	for _, m := range models {
		s.counter("model_request_success_total", "A model's jobs that succeeded.", float64(m.Requests), modelLabel, m.Name)
		s.counter("model_request_failure_total", "A model's jobs that failed or were cancelled.", float64(m.Failed), modelLabel, m.Name)
		s.counter("model_prompt_tokens_total", "Prompt tokens of a model's jobs.", float64(m.PromptTokens),
			modelLabel, m.Name)
		s.counter("model_generation_tokens_total", "Completion tokens of a model's jobs.", float64(m.CompletionTokens),
			modelLabel, m.Name)
		s.counter("model_request_seconds_total", "Admission to result, of a model's jobs that succeeded.", seconds(m.TotalMS),
			modelLabel, m.Name)
	}
}

func (s *scrape) addReadiness(readiness map[string]bool) {
	for name, isReady := range readiness {
		ready := 0.0
		if isReady {
			ready = 1
		}
		s.gauge("model_ready", "1 if every stage that a model needs has a worker for it.", ready, modelLabel, name)
	}
}

func (s *scrape) addModelOf(w metrics.Worker) {
	if w.Model == "" {
		return
	}
	labels := []string{modelLabel, w.Model, "replica", w.Replica}
	s.gauge("worker_model_info", "1 for the model of a worker.", 1, append(labels, "stage", w.Stage)...)
	if w.Engine == nil || w.Engine.Share == nil {
		return
	}
	share, loadedBytes := w.Engine.Share, int64(0)
	if share.Loaded {
		loadedBytes = share.Bytes
	}
	s.gauge("model_memory_bytes", "A model's share of a process that has several, and 0 while it is not loaded.", float64(loadedBytes),
		labels...)
	s.counter("model_loads_total", "Loads of a model in a process that has several.", float64(share.Loads), labels...)
}
