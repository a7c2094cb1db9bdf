package main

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

func rows() []row {
	return []row{
		overview(), ledger(), refusals(), models(), fairness(), batches(), speculation(),
		stages(), encode(), edges(), parts(), experts(), gpu(), workers(),
	}
}

func overview() row {
	return row{"Overview", 3, []panel{
		{title: "Jobs ending", unit: "reqps", queries: []query{
			{"succeeded", ofJobs("request_success_total", "")},
			{"{{reason}}", ofJobs("request_failure_total", "reason") + " > 0"},
		}},
		{title: "Tokens per second", unit: "short", help: "Counted when a job ends.", queries: []query{
			{"prompt", ofJobs("prompt_tokens_total", "")}, {"generated", ofJobs("generation_tokens_total", "")},
			{"cached", ofJobs("prompt_tokens_cached_total", "")}, {"fetched from peers", ofJobs("prompt_tokens_fetched_total", "")},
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
		{title: "Ready", unit: "bool", help: "Whether every stage that the model needs has a worker.", queries: []query{
			{legend, "min by (model_name) (sluice_model_ready)"},
		}},
		{title: "Backlog by model", unit: "short", help: "Jobs that wait or run. Autoscalers go by the sum of both kinds.", queries: []query{
			{legend + " direct", "max by (model_name) (sum by (model_name, stage) (sluice_backlog_direct_jobs))"},
			{legend + " queued", "max by (model_name) (sluice_backlog_queued_jobs)"},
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
		{title: "Failed share by model", unit: "percentunit", help: "Cancelled jobs count as failed.", queries: []query{
			{legend, share(ofJobs("model_request_failure_total", by), ofJobs("model_request_success_total", by))},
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

func refusals() row {
	return row{"Refusals", 3, []panel{
		{title: "Refusals by code", unit: "reqps", stacked: true, help: "HTTP and NATS requests of which no job began.", queries: []query{
			{"{{code}}", ofJobs("request_refusals_total", "code")},
		}},
		{title: "Refusals by route", unit: "reqps", stacked: true, queries: []query{{"{{route}}", ofJobs("request_refusals_total", "route")}}},
		{title: "HTTP answers by status", unit: "reqps", stacked: true, help: "Without GET, as of probes and scrapes.", queries: []query{
			{"{{code}}", ofJobs(`http_requests_total{route!~"GET .*"}`, "code")},
		}},
	}}
}

func fairness() row {
	p90 := func(title, metric string) panel {
		return panel{title: title + " by class, p90", unit: "s", help: "Jobs that failed count too.", queries: []query{
			{"{{class}}", quantile(0.9, metric, "class")},
		}}
	}
	return row{"Fairness", 3, []panel{
		{title: "Open jobs by class", unit: "short", stacked: true, help: "Direct jobs go before queued ones.", queries: []query{
			{"{{class}} running", "sum by (class) (sluice_class_requests_running)"},
			{"{{class}} waiting", "sum by (class) (sluice_class_requests_waiting)"},
		}},
		{title: "Longest wait", unit: "s", help: "The age of the oldest job that waits for workers.", queries: []query{
			{"{{class}}", "max by (class) (sluice_class_longest_wait_seconds)"},
		}},
		{title: "Preemptions", unit: "ops", help: "A sequence lost KV to another, and computes it again.", queries: []query{
			{"{{replica}}", ofWorkers("num_preemptions_total")},
		}},
		p90("Time in the queue", "class_queue_time_seconds"),
		p90("Time to first token", "class_time_to_first_token_seconds"),
		p90("Latency", "class_request_latency_seconds"),
	}}
}

func batches() row {
	gauge := func(title, unit, help, metric string) panel {
		return panel{title: title, unit: unit, help: help, queries: []query{{"queue", "max(sluice_" + metric + ")"}}}
	}
	return row{"Batches and the durable queue", 4, []panel{
		gauge("Pending jobs", "short", "", "queue_pending_jobs"),
		gauge("Pending batches", "short", "sluice queue list has their names.", "queue_pending_batches"),
		{title: "Queued jobs ending", unit: "reqps", stacked: true, queries: []query{
			{"{{outcome}}", ofJobs(`class_requests_total{class="queued"}`, "outcome")},
		}},
		gauge("Time until the queue is empty", "s", "At the rate of the last five minutes.", "queue_estimated_finish_seconds"),
		gauge("Age of the oldest job", "s", "", "queue_oldest_job_seconds"),
		{title: "Wait before admission", unit: "s", help: "In the durable queue, of the jobs that ended. Latency does not include it.",
			queries: percentiles("request_backlog_time_seconds")},
		gauge("Queue in use", "percentunit", "When it is full, senders wait.", "queue_usage_ratio"),
	}}
}

func speculation() row {
	drafted, accepted := ofJobs("spec_decode_num_draft_tokens_total", ""), ofJobs("spec_decode_num_accepted_tokens_total", "")
	return row{"Speculation", 3, []panel{
		{title: "Drafted tokens per second", unit: "short", queries: []query{{"drafted", drafted}, {"accepted", accepted}}},
		{title: "Acceptance rate", unit: "percentunit", queries: []query{{"accepted of drafted", accepted + " / " + drafted}}},
		{title: "Tokens that came from drafts", unit: "percentunit", help: "Each of them saved a decode step.", queries: []query{
			{"accepted of generated", accepted + " / " + ofJobs("generation_tokens_total", "")},
		}},
	}}
}

func encode() row {
	const stage = `{stage="encode"}`
	return row{"Encode: embeddings, reranking and images", 3, []panel{
		{title: "Jobs encoded", unit: "reqps", queries: []query{{"{{replica}}", ofJobs("stage_gen_time_seconds_count"+stage, "replica")}}},
		{title: "Time in encode", unit: "s", queries: percentiles("stage_gen_time_seconds" + stage)},
		{title: "Encode's busy share", unit: "percentunit", queries: []query{
			{"busy", "clamp_max(" + ofJobs("stage_busy_seconds_total"+stage, "") + ", 1)"},
		}},
		{title: "Encode's tokens per second", unit: "short", queries: []query{
			{"in", ofJobs("stage_input_tokens_total"+stage, "")}, {"out", ofJobs("stage_output_tokens_total"+stage, "")},
		}},
		{title: "Images per second", unit: "short", queries: []query{{"images", ofJobs("images_total", "")}}},
		{title: "Pixels per image", unit: "short", queries: []query{
			{"mean", ofJobs("image_pixels_total", "") + " / " + ofJobs("images_total", "")},
		}},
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
			{"{{replica}}", share(hits, misses)},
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
			{"{{replica}}", share(hits, misses)},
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
		{title: "Memory of requests", unit: "percentunit", help: "When it is full, requests are refused.", queries: []query{
			{"{{instance}}", "sluice_request_memory_used_bytes / sluice_request_memory_limit_bytes"},
		}},
	}}
}
