package aggregate

// ModelStage names the workers of one model for one stage.
type ModelStage struct{ Model, Stage string }

// Backlogs counts the jobs that wait or run, by the workers that they need. Autoscalers go by these.
type Backlogs struct {
	// Direct has this orchestrator's own jobs.
	Direct map[ModelStage]int
	// Queued has those of the whole durable queue, which all orchestrators report alike. It is nil while that is unknown.
	Queued map[ModelStage]int
	// Expected names the models that may have no worker while they have no job.
	Expected []string
}

func (s *scrape) addBacklogs(b Backlogs) {
	for key, jobs := range b.Direct {
		s.gauge("backlog_direct_jobs", "Direct jobs of this orchestrator that wait or run, and need a stage of a model.", float64(jobs),
			modelLabel, key.Model, "stage", key.Stage)
	}
	for key, jobs := range b.Queued {
		s.gauge("backlog_queued_jobs", "Jobs of the whole durable queue that wait or run, and need a stage of a model.", float64(jobs),
			modelLabel, key.Model, "stage", key.Stage)
	}
	for _, name := range b.Expected {
		s.gauge("model_expected", "1 for a model whose workers are started on demand.", 1, modelLabel, name)
	}
}
