package main

import "fmt"

type row struct {
	title  string
	across uint32 // panels side by side
	panels []panel
}

type panel struct {
	title, unit, help string
	stacked           bool
	queries           []query
}

type query struct{ legend, expr string }

// ofJobs adds up a counter, since each orchestrator counts its own jobs.
func ofJobs(metric, by string) string {
	return fmt.Sprintf("sum by (%s) (rate(sluice_%s[]))", by, metric)
}

// perJob is a counter's mean over the jobs that succeeded.
func perJob(metric, by string) string {
	return ofJobs(metric, by) + " / on () group_left " + ofJobs("request_success_total", "")
}

// ofWorkers takes a counter once, since every orchestrator reports every worker.
func ofWorkers(metric string) string {
	return fmt.Sprintf("max by (replica) (rate(sluice_%s[]))", metric)
}

func quantile(q float64, metric, by string) string {
	if by != "" {
		by = ", " + by
	}
	return fmt.Sprintf("histogram_quantile(%v, %s)", q, ofJobs(metric+"_bucket", "le"+by))
}

func percentiles(metric string) []query {
	return []query{{"p50", quantile(0.5, metric, "")}, {"p90", quantile(0.9, metric, "")}, {"p99", quantile(0.99, metric, "")}}
}

func rows() []row {
	return []row{overview(), models(), ledger(), stages(), edges(), parts(), experts(), gpu(), workers()}
}

func overview() row {
	return row{"Overview", 3, []panel{
		{title: "Jobs ending", unit: "reqps", queries: []query{
			{"succeeded", ofJobs("request_success_total", "")},
			{"{{reason}}", ofJobs("request_failure_total", "reason") + " > 0"},
		}},
		{title: "Tokens per second", unit: "short", help: "Counted when a job succeeds.", queries: []query{
			{"prompt", ofJobs("prompt_tokens_total", "")}, {"generated", ofJobs("generation_tokens_total", "")},
			{"drafted", ofJobs("spec_decode_num_draft_tokens_total", "")},
			{"accepted drafts", ofJobs("spec_decode_num_accepted_tokens_total", "")},
		}},
		{title: "Open jobs", unit: "short", stacked: true, queries: []query{
			{"running", "sum(sluice_num_requests_running)"}, {"waiting", "sum(sluice_num_requests_waiting)"},
		}},
		{
			title: "Latency", unit: "s", help: "Admission to result, of jobs that succeeded.",
			queries: percentiles("e2e_request_latency_seconds"),
		},
		{title: "Time to first token", unit: "s", queries: percentiles("time_to_first_token_seconds")},
		{title: "Time between tokens", unit: "s", queries: percentiles("inter_token_latency_seconds")},
	}}
}

func models() row {
	const by, legend = "model_name", "{{model_name}}"
	return row{"Models", 3, []panel{
		{title: "Jobs ending by model", unit: "reqps", queries: []query{
			{legend, ofJobs("model_request_success_total", by)}, {legend + " failed", ofJobs("model_request_failure_total", by)},
		}},
		{title: "Tokens per second by model", unit: "short", queries: []query{
			{legend + " prompt", ofJobs("model_prompt_tokens_total", by)}, {legend + " generated", ofJobs("model_generation_tokens_total", by)},
		}},
		{title: "Mean latency by model", unit: "s", queries: []query{
			{legend, ofJobs("model_request_seconds_total", by) + " / " + ofJobs("model_request_success_total", by)},
		}},
		{title: "Workers by model", unit: "short", queries: []query{
			{legend + " {{stage}}", "count by (model_name, stage) (max by (model_name, stage, replica) (sluice_worker_model_info))"},
		}},
		{title: "Shares of loaded models", unit: "bytes", stacked: true, help: "Only for a process with several models.", queries: []query{
			{"{{replica}}", "max by (replica) (sluice_model_memory_bytes)"},
		}},
		{title: "Loads", unit: "ops", help: "Models that take turns in memory load again and again.", queries: []query{
			{"{{replica}}", ofWorkers("model_loads_total")},
		}},
	}}
}

func ledger() row {
	return row{"Ledger", 3, []panel{
		{
			title: "Where a job's time goes", help: "The mean job's critical path. The entries add up to its latency.",
			unit: "s", stacked: true, queries: []query{{"{{entry}}", perJob("ledger_seconds_total", "entry")}},
		},
		{title: "Jobs by bottleneck", unit: "reqps", stacked: true, queries: []query{
			{"{{entry}}", ofJobs("request_bottleneck_total", "entry") + " > 0"},
		}},
		{title: "Time in the queue", unit: "s", queries: percentiles("request_queue_time_seconds")},
	}}
}

func stages() row {
	return row{"Stages", 3, []panel{
		{title: "Time in a stage, p90", unit: "s", help: "First input to last output, for one job.", queries: []query{
			{"{{stage}} {{replica}}", quantile(0.9, "stage_gen_time_seconds", "stage, replica")},
		}},
		{
			title: "Busy share", unit: "percentunit",
			help:    "Counted when a job ends, so jobs longer than the interval show as peaks.",
			queries: []query{{"{{stage}}", "clamp_max(" + ofJobs("stage_busy_seconds_total", "stage") + ", 1)"}},
		},
		{title: "Tokens per second by stage", unit: "short", queries: []query{
			{"{{stage}} in", ofJobs("stage_input_tokens_total", "stage")},
			{"{{stage}} out", ofJobs("stage_output_tokens_total", "stage")},
		}},
	}}
}

func edges() row {
	// Only a hop between two parts of a model has layers.
	const by = "from_stage, from_layers, to_stage, to_layers, transport"
	const legend = "{{from_stage}} {{from_layers}} → {{to_stage}} {{to_layers}} ({{transport}})"
	p90 := func(title, metric string) panel {
		return panel{title: title + ", p90", unit: "s", queries: []query{{legend, quantile(0.9, metric, by)}}}
	}
	return row{"Edges", 4, []panel{
		{title: "Data moved", unit: "binBps", queries: []query{{legend, ofJobs("transfer_size_bytes_sum", by)}}},
		p90("Send", "transfer_tx_seconds"), p90("In flight", "transfer_in_flight_seconds"), p90("Receive", "transfer_rx_seconds"),
	}}
}

func parts() row {
	byLayers := func(title, help, metric string) panel {
		return panel{title: title, unit: "s", help: help, queries: []query{{"layers {{layers}}", perJob(metric, "layers")}}}
	}
	return row{"Parts of a split model", 4, []panel{
		byLayers("Compute per job", "The highest line is the slowest part.", "part_compute_seconds_total"),
		byLayers("Wait for experts per job", "", "part_expert_wait_seconds_total"),
		byLayers("Wait for the n-gram table per job", "Only for a model that has one.", "part_table_wait_seconds_total"),
		byLayers("Wait behind other passes per job", "", "part_queue_wait_seconds_total"),
	}}
}

func gpu() row {
	hits, misses := ofWorkers("expert_cache_vram_hits_total"), ofWorkers("expert_cache_vram_misses_total")
	return row{"GPU", 3, []panel{
		{title: "Hit rate in VRAM", unit: "percentunit", queries: []query{
			{"{{replica}}", fmt.Sprintf("%s / (%[1]s + %s)", hits, misses)},
		}},
		{title: "Misses in VRAM", unit: "ops", stacked: true, help: "By where the expert was then computed.", queries: []query{
			{"{{replica}} copied", ofWorkers("expert_cache_misses_copied_total")},
			{"{{replica}} on the CPU", ofWorkers("expert_cache_misses_on_cpu_total")},
		}},
		{title: "Copied to VRAM", unit: "binBps", queries: []query{
			{"{{replica}}", ofWorkers("expert_cache_copied_bytes_total")},
		}},
		{title: "Time spent on misses", unit: "percentunit", queries: []query{
			{"{{replica}} link busy", ofWorkers("expert_cache_copy_seconds_total")},
			{"{{replica}} idle for copies", ofWorkers("expert_cache_copy_wait_seconds_total")},
			{"{{replica}} CPU busy", ofWorkers("expert_cache_cpu_seconds_total")},
		}},
		{title: "VRAM", unit: "bytes", queries: []query{
			{"{{replica}} all", "max by (replica) (sluice_vram_used_bytes)"},
			{"{{replica}} experts", "max by (replica) (sluice_expert_cache_vram_used_bytes)"},
			{"{{replica}} room for experts", "max by (replica) (sluice_expert_cache_vram_capacity_bytes)"},
		}},
		{title: "Back end", unit: "bool", queries: []query{
			{"{{replica}} {{backend}}", "max by (replica, backend) (sluice_moe_backend_info)"},
		}},
	}}
}

func experts() row {
	hits, misses := ofWorkers("expert_cache_hits_total"), ofWorkers("expert_cache_misses_total")
	return row{"Experts", 3, []panel{
		{title: "Hit rate", unit: "percentunit", queries: []query{
			{"{{replica}}", fmt.Sprintf("%s / (%[1]s + %s)", hits, misses)},
		}},
		{title: "Compute idle for experts", unit: "percentunit", queries: []query{
			{"{{replica}}", ofWorkers("expert_cache_wait_seconds_total")},
		}},
		{title: "Read from disk", unit: "binBps", queries: []query{{"{{replica}}", ofWorkers("expert_cache_read_bytes_total")}}},
		{title: "Cache size", unit: "bytes", queries: []query{
			{"{{replica}} used", "max by (replica) (sluice_expert_cache_used_bytes)"},
			{"{{replica}} room", "max by (replica) (sluice_expert_cache_capacity_bytes)"},
			{"{{replica}} all experts", "max by (replica) (sluice_expert_cache_model_bytes)"},
		}},
		{title: "Prefetch", unit: "ops", queries: []query{
			{"{{replica}} read ahead", ofWorkers("expert_cache_prefetched_total")},
			{"{{replica}} used", ofWorkers("expert_cache_prefetch_used_total")},
		}},
		{title: "Misses per generated token", unit: "short", queries: []query{
			{"misses", ofJobs("request_expert_misses_total", "") + " / " + ofJobs("generation_tokens_total", "")},
		}},
	}}
}

func workers() row {
	return row{"Workers", 3, []panel{
		{title: "Workers that take jobs", unit: "short", queries: []query{
			{"{{stage}}", "min by (stage) (sluice_stage_ready_workers)"},
		}},
		{title: "Alive", unit: "bool", queries: []query{{"{{stage}} {{replica}}", "min by (stage, replica) (sluice_worker_up)"}}},
		{title: "Jobs in each worker", unit: "short", queries: []query{
			{"{{stage}} {{replica}}", "max by (stage, replica) (sluice_worker_running_jobs)"},
		}},
		{title: "KV in use", unit: "percentunit", queries: []query{
			{"{{replica}}", "max by (replica) (sluice_kv_used_bytes / sluice_kv_limit_bytes)"},
		}},
		{title: "Retries", unit: "ops", queries: []query{{"{{reason}}", ofJobs("request_retries_total", "reason")}}},
		{title: "Durable queue", unit: "short", queries: []query{{"pending", "max(sluice_queue_pending_jobs)"}}},
	}}
}
