package aggregate

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/metrics"
)

// Describe sends nothing, which makes the aggregator an unchecked collector: its
// series come and go with the workers.
func (a *Aggregator) Describe(chan<- *prometheus.Desc) {}

// Collect sends the series of this orchestrator's jobs, of all workers and of the
// backlog. Counters are read from the totals that the summary is made of, so the
// two cannot disagree.
func (a *Aggregator) Collect(out chan<- prometheus.Metric) {
	// These take the orchestrator's lock, which comes before ours.
	direct, queued := a.openJobs()
	readiness, backlogs := a.readiness(), a.backlogs()
	a.mu.Lock()
	a.expire()
	s := scrape(a.series.all())
	s.gauge("num_requests_running", "Jobs that are bound to workers.", float64(direct.Running+queued.Running))
	s.gauge("num_requests_waiting", "Jobs that wait for workers with room.", float64(direct.Waiting+queued.Waiting))
	s.addJobs(&a.totals)
	s.addAnswers(a.answered, a.refused)
	s.addClass(a.series.direct, direct)
	s.addClass(a.series.queued, queued)
	s.addModels(a.totals.Models)
	s.addReadiness(readiness)
	s.addBacklogs(backlogs)
	s.addTime(&a.totals, a.entries)
	s.addWorkers(a.roster, a.stagesNeeded())
	if a.backlog != nil {
		s.addBacklog(a.backlog)
	}
	a.mu.Unlock()
	for _, metric := range s {
		out <- metric
	}
}

// scrape gathers the samples of one Collect.
type scrape []prometheus.Metric

// add takes labels as pairs of name and value.
func (s *scrape) add(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	set := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		set[labels[i]] = labels[i+1]
	}
	desc := prometheus.NewDesc("sluice_"+name, help, nil, set)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	*s = append(*s, metric)
}

func (s *scrape) counter(name, help string, value float64, labels ...string) {
	s.add(prometheus.CounterValue, name, help, value, labels)
}

func (s *scrape) gauge(name, help string, value float64, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

// byReason starts the expected reasons at zero, or rate() would miss their first job.
func (s *scrape) byReason(name, help, label string, c counts, expected ...string) {
	for _, reason := range expected {
		if _, counted := c[reason]; !counted {
			s.counter(name, help, 0, label, reason)
		}
	}
	for reason, n := range c {
		s.counter(name, help, float64(n), label, reason)
	}
}

func (s *scrape) addJobs(t *totals) {
	s.byReason("request_success_total", "Jobs that succeeded.", "finished_reason", t.Succeeded, "stop", "length")
	s.byReason("request_failure_total", "Jobs that failed, were refused or were cancelled, by error code.", "reason", t.Failed,
		"invalid_job", "context_exceeded", "overloaded", "no_worker", "deadline", "cancelled", "stage_failed")
	s.byReason("request_retries_total", "Attempts that failed and were made again.", "reason", t.Retried,
		"worker_lost", "worker_stalled", "worker_left", "worker_busy", "message_lost")
	s.counter("requests_evicted_total", "Always 0, since every job ends.", 0)
	s.counter("prompt_tokens_total", "Prompt tokens of jobs that have ended.", float64(t.PromptTokens))
	s.counter("prompt_tokens_cached_total", "Prompt tokens whose KV was reused.", float64(t.CachedTokens))
	s.counter("prompt_tokens_fetched_total", "Cached prompt tokens whose KV came from another worker.", float64(t.FetchedTokens))
	s.counter("generation_tokens_total", "Completion tokens of jobs that have ended.", float64(t.CompletionTokens))
	s.counter("spec_decode_num_draft_tokens_total", "Tokens that speculation guessed and verified.", float64(t.DraftedTokens))
	s.counter("spec_decode_num_accepted_tokens_total", "Guessed tokens that were right.", float64(t.AcceptedTokens))
	if t.Experts != nil {
		s.addExperts("request_expert_", " for jobs that have ended.", *t.Experts)
	}
}

func (s *scrape) addTime(t *totals, entries []string) {
	_, hasTable := t.Ledger[metrics.LedgerTableWait]
	_, sharesProcess := t.Ledger[metrics.LedgerModelWait]
	hasGPU := t.Experts != nil && t.Experts.GPU != nil
	entries = slices.DeleteFunc(slices.Clone(entries), func(entry string) bool {
		return entry == metrics.LedgerExpertCopy && !hasGPU || entry == metrics.LedgerTableWait && !hasTable ||
			entry == metrics.LedgerModelWait && !sharesProcess
	})
	for _, entry := range entries {
		s.counter("ledger_seconds_total", "Time on the critical path of jobs that have ended.", seconds(t.Ledger[entry]), "entry", entry)
	}
	s.byReason("request_bottleneck_total", "Jobs by the largest entry of their ledger.", "entry", t.Bottlenecks, entries...)
	for _, stage := range t.Stages {
		s.counter("stage_input_tokens_total", "Tokens into a stage, in any attempt.", float64(stage.TokensIn),
			"stage", stage.Name)
		s.counter("stage_output_tokens_total", "Tokens out of a stage, in any attempt.", float64(stage.TokensOut),
			"stage", stage.Name)
		s.counter("stage_busy_seconds_total", "Time in which a stage worked on at least one job.", seconds(stage.BusyMS),
			"stage", stage.Name)
	}
	s.counter("images_total", "Images that were encoded for prompts.", float64(t.Images))
	s.counter("image_pixels_total", "Pixels of those images, as they were sent.", float64(t.Pixels))
	for _, part := range t.Parts {
		labels := []string{"stage", t.Stages[part.StageID].Name, "layers", part.Layers}
		s.counter("part_compute_seconds_total", "Time that jobs were computed in a part of a split model.",
			seconds(part.ComputeMS), labels...)
		s.counter("part_expert_wait_seconds_total", "Time that jobs stood idle for an expert in a part.",
			seconds(part.ExpertWaitMS), labels...)
		if part.TableWaitMS != nil {
			s.counter("part_table_wait_seconds_total", "Time that jobs stood idle for rows of the n-gram table in a part.",
				seconds(*part.TableWaitMS), labels...)
		}
		s.counter("part_queue_wait_seconds_total", "Time that jobs waited in a part behind other passes.",
			seconds(part.QueueWaitMS), labels...)
	}
}

func (s *scrape) addBacklog(b *metrics.Backlog) {
	s.gauge("queue_pending_jobs", "Jobs on the durable queue without a result.", float64(b.Pending))
	s.gauge("queue_pending_batches", "Named batches that have such jobs.", float64(b.Batches))
	s.gauge("queue_oldest_job_seconds", "Age of the oldest job on the durable queue.", b.OldestSeconds)
	s.gauge("queue_usage_ratio", "How full the durable queue is, in bytes or in jobs, whichever is more.", b.UsedShare)
	if b.FinishSeconds > 0 || b.Pending == 0 {
		s.gauge("queue_estimated_finish_seconds", "Time until the durable queue is empty, at its recent rate.", b.FinishSeconds)
	}
}

func (s *scrape) addExperts(prefix, scope string, e metrics.Experts, labels ...string) {
	s.counter(prefix+"hits_total", "Experts found in the cache"+scope, float64(e.Hits), labels...)
	s.counter(prefix+"misses_total", "Experts not found in the cache"+scope, float64(e.Misses), labels...)
	s.counter(prefix+"read_bytes_total", "Bytes of experts read"+scope, float64(e.BytesRead), labels...)
	s.counter(prefix+"wait_seconds_total", "Time that compute stood idle for an expert"+scope, seconds(e.WaitMS), labels...)
	s.counter(prefix+"skipped_total", "Absent experts that were masked"+scope, float64(e.Skipped), labels...)
	s.counter(prefix+"prefetched_total", "Experts read ahead of demand"+scope, float64(e.Prefetched), labels...)
	s.counter(prefix+"prefetch_used_total", "Experts read ahead and then needed"+scope, float64(e.PrefetchUsed), labels...)
	if g := e.GPU; g != nil {
		s.counter(prefix+"vram_hits_total", "Experts found in VRAM"+scope, float64(g.VRAMHits), labels...)
		s.counter(prefix+"vram_misses_total", "Experts not found in VRAM"+scope, float64(g.VRAMMisses), labels...)
		s.counter(prefix+"misses_copied_total", "Experts not found in VRAM, and copied there"+scope,
			float64(g.MissesCopied), labels...)
		s.counter(prefix+"misses_on_cpu_total", "Experts not found in VRAM, and computed on the CPU"+scope,
			float64(g.MissesOnCPU), labels...)
		s.counter(prefix+"copied_bytes_total", "Bytes of experts copied to VRAM"+scope, float64(g.BytesCopied), labels...)
		s.counter(prefix+"copy_seconds_total", "Time spent on copying experts to VRAM"+scope, seconds(g.CopyMS), labels...)
		s.counter(prefix+"copy_wait_seconds_total", "Time that compute stood idle for the copy of an expert"+scope,
			seconds(g.CopyWaitMS), labels...)
		s.counter(prefix+"cpu_seconds_total", "Time that a GPU's experts were computed on the CPU"+scope,
			seconds(g.CPUMS), labels...)
	}
}

func (s *scrape) addWorkers(r roster, stages []string) {
	for key, m := range r {
		up := 1.0
		if m.departed {
			up = 0
		}
		s.gauge("worker_up", "1 for a live worker, and 0 for five minutes after it has gone.", up, "stage", key.stage,
			"replica", key.replica)
	}
	workers := r.alive(stages)
	for _, stage := range stages {
		s.gauge("stage_ready_workers", "Workers of a stage that take jobs.",
			float64(readyWorkers(workers, stage)), "stage", stage)
	}
	for _, w := range workers {
		if w.Stage != metrics.FollowerStage {
			s.gauge("worker_running_jobs", "Jobs in a worker.", float64(w.Running), "stage", w.Stage, "replica", w.Replica)
			s.gauge("worker_capacity_jobs", "Jobs that a worker takes at once.", float64(w.Capacity), "stage", w.Stage,
				"replica", w.Replica)
		}
		s.addModelOf(w)
		if w.Engine != nil {
			s.addEngine(w.Engine, "replica", w.Replica)
		}
	}
}

func readyWorkers(workers []metrics.Worker, stage string) int {
	ready := 0
	for _, w := range workers {
		if w.Stage == stage && w.State == "" {
			ready++
		}
	}
	return ready
}

func (s *scrape) addEngine(e *metrics.Engine, labels ...string) {
	s.gauge("kv_sequences", "Sequences that hold KV.", float64(e.Sequences), labels...)
	s.gauge("kv_used_bytes", "KV in use.", float64(e.KVBytes), labels...)
	s.gauge("kv_idle_bytes", "KV that only the prefix cache holds.", float64(e.KVIdleBytes), labels...)
	s.gauge("kv_limit_bytes", "The most KV that the memory budget allows.", float64(e.KVLimitBytes), labels...)
	s.counter("num_preemptions_total", "Times that a sequence lost KV to another, and had to compute it again.",
		float64(e.Preemptions), labels...)
	if e.VRAMBytes > 0 {
		s.gauge("vram_used_bytes", "All that a worker holds on its GPU.", float64(e.VRAMBytes), labels...)
	}
	if cache := e.ExpertCache; cache != nil {
		s.addExperts("expert_cache_", " by a worker, for all its jobs.", cache.Experts, labels...)
		s.gauge("expert_cache_used_bytes", "Experts in the cache.", float64(cache.UsedBytes), labels...)
		s.gauge("expert_cache_capacity_bytes", "Room for experts in the cache.", float64(cache.CapacityBytes), labels...)
		s.gauge("expert_cache_model_bytes", "All experts of the model.", float64(cache.ModelBytes), labels...)
		if vram := cache.VRAM; vram != nil {
			s.gauge("expert_cache_vram_used_bytes", "Experts in VRAM.", float64(vram.UsedBytes), labels...)
			s.gauge("expert_cache_vram_capacity_bytes", "Room for experts in VRAM.", float64(vram.CapacityBytes), labels...)
			if isIdentifier(vram.Backend) {
				s.gauge("moe_backend_info", "1 for the back end that computes a worker's experts.", 1,
					append([]string{"backend", vram.Backend}, labels...)...)
			}
		}
	}
}
