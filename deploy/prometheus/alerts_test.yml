# promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: an orchestrator that stays down
    interval: 1m
    input_series:
      - {series: 'up{job="sluice", instance="a"}', values: 1 0x30}
      - {series: 'up{job="sluice", instance="b"}', values: 1 0 1x30}
    alert_rule_test:
      - {alertname: SluiceDown, eval_time: 2m, exp_alerts: []}
      - alertname: SluiceDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: sluice, instance: a}
            exp_annotations: {summary: "Orchestrator a cannot be scraped."}

  - name: a stage without a worker
    interval: 1m
    input_series:
      - {series: 'sluice_stage_ready_workers{job="sluice", stage="decode"}', values: 0x30}
      - {series: 'sluice_stage_ready_workers{job="sluice", stage="prefill"}', values: 1x30}
    alert_rule_test:
      - {alertname: SluiceStageHasNoWorker, eval_time: 4m, exp_alerts: []}
      - alertname: SluiceStageHasNoWorker
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: sluice, stage: decode}
            exp_annotations: {summary: "No worker takes jobs for stage decode. Run sluice stats to see why."}

  - name: one model of two that loses its workers, but not for a restart
    interval: 1m
    input_series:
      - {series: 'sluice_model_ready{job="sluice", model_name="lost"}', values: 1 0x30}
      - {series: 'sluice_model_ready{job="sluice", model_name="restarted"}', values: 1x4 0 0 1x25}
    alert_rule_test:
      - {alertname: SluiceModelHasNoWorker, eval_time: 5m, exp_alerts: []}
      - alertname: SluiceModelHasNoWorker
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: sluice, model_name: lost}
            exp_annotations: {summary: "Model lost lacks a worker for some stage. Run sluice stats to see which."}

  - name: expected models without workers, of which two have jobs
    interval: 1m
    input_series:
      - {series: 'sluice_stage_ready_workers{job="sluice", stage="decode"}', values: 0x30}
      - {series: 'sluice_model_ready{job="sluice", model_name="idle"}', values: 0x30}
      - {series: 'sluice_model_ready{job="sluice", model_name="asked"}', values: 0x30}
      - {series: 'sluice_model_ready{job="sluice", model_name="queued"}', values: 0x30}
      - {series: 'sluice_model_expected{job="sluice", model_name="idle"}', values: 1x30}
      - {series: 'sluice_model_expected{job="sluice", model_name="asked"}', values: 1x30}
      - {series: 'sluice_model_expected{job="sluice", model_name="queued"}', values: 1x30}
      - {series: 'sluice_backlog_direct_jobs{job="sluice", model_name="idle", stage="decode"}', values: 0x30}
      - {series: 'sluice_backlog_direct_jobs{job="sluice", model_name="asked", stage="decode"}', values: 0x9 1x20}
      - {series: 'sluice_backlog_queued_jobs{job="sluice", model_name="queued", stage="decode"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: SluiceStageHasNoWorker, eval_time: 20m, exp_alerts: []}
      - {alertname: SluiceModelHasNoWorker, eval_time: 14m, exp_alerts: []}
      - alertname: SluiceModelHasNoWorker
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: sluice, model_name: asked}
            exp_annotations: {summary: "Model asked lacks a worker for some stage. Run sluice stats to see which."}
          - exp_labels: {severity: critical, job: sluice, model_name: queued}
            exp_annotations: {summary: "Model queued lacks a worker for some stage. Run sluice stats to see which."}

  - name: failures, but not the callers' own
    interval: 1m
    input_series:
      - {series: 'sluice_request_success_total{job="sluice"}', values: 0+100x30}
      - {series: 'sluice_request_failure_total{job="sluice", reason="invalid_job"}', values: 0+100x30}
      - {series: 'sluice_request_failure_total{job="sluice", reason="model_not_found"}', values: 0+100x30}
      - {series: 'sluice_request_failure_total{job="sluice", reason="stage_failed"}', values: 0+1x15 25+10x15}
    alert_rule_test:
      - {alertname: SluiceJobsFail, eval_time: 15m, exp_alerts: []}
      - alertname: SluiceJobsFail
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: sluice}
            exp_annotations: {summary: "More than one job fails for every 20 that succeed."}

  - name: a queue that comes to fill the ledger
    interval: 1m
    input_series:
      - {series: 'sluice_ledger_seconds_total{job="sluice", entry="queue"}', values: 0+10x15 250+100x25}
      - {series: 'sluice_ledger_seconds_total{job="sluice", entry="decode"}', values: 0+30x41}
    alert_rule_test:
      - {alertname: SluiceJobsWait, eval_time: 15m, exp_alerts: []}
      - alertname: SluiceJobsWait
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice}
            exp_annotations: {summary: "Jobs spend over half of their time in the queue. Raise --max-batch or add workers."}

  - name: a worker that two orchestrators report counts once
    interval: 1m
    input_series:
      - {series: 'sluice_expert_cache_wait_seconds_total{job="sluice", instance="a", replica="small"}', values: 0+45x30}
      - {series: 'sluice_expert_cache_wait_seconds_total{job="sluice", instance="a", replica="large"}', values: 0+20x30}
      - {series: 'sluice_expert_cache_wait_seconds_total{job="sluice", instance="b", replica="large"}', values: 0+20x30}
    alert_rule_test:
      - {alertname: SluiceExpertCacheTooSmall, eval_time: 10m, exp_alerts: []}
      - alertname: SluiceExpertCacheTooSmall
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice, replica: small}
            exp_annotations: {summary: "small waits for experts over half of the time. Raise --expert-cache."}

  - name: KV that fills up
    interval: 1m
    input_series:
      - {series: 'sluice_kv_used_bytes{job="sluice", replica="w"}', values: 80x14 95x15}
      - {series: 'sluice_kv_limit_bytes{job="sluice", replica="w"}', values: 100x30}
    alert_rule_test:
      - {alertname: SluiceKVNearlyFull, eval_time: 14m, exp_alerts: []}
      - alertname: SluiceKVNearlyFull
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice, replica: w}
            exp_annotations: {summary: "KV on w is over 90% full. Raise --memory or lower --max-batch."}

  - name: steady retries, but not one failover
    interval: 1m
    input_series:
      - {series: 'sluice_request_retries_total{job="sluice", reason="worker_lost"}', values: 0 8x20 9+1x25}
    alert_rule_test:
      - {alertname: SluiceAttemptsKeepFailing, eval_time: 18m, exp_alerts: []}
      - alertname: SluiceAttemptsKeepFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice}
            exp_annotations: {summary: "Jobs have been retried for a quarter of an hour. Look at the advice of 'sluice stats'."}

  - name: a backlog that stops moving, but not one behind a long job
    interval: 1m
    input_series:
      - {series: 'sluice_queue_pending_jobs{job="sluice"}', values: 5x40}
      - {series: 'sluice_num_requests_running{job="sluice"}', values: 1x20 0x20}
      - {series: 'sluice_request_success_total{job="sluice"}', values: 7x40}
    alert_rule_test:
      - {alertname: SluiceBacklogStuck, eval_time: 20m, exp_alerts: []}
      - alertname: SluiceBacklogStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice}
            exp_annotations: {summary: "The durable queue has jobs, and none runs."}

  - name: a client that is refused again and again, but not a few mistakes or a scanner
    interval: 1m
    input_series:
      - {series: 'sluice_class_requests_total{job="sluice", class="direct"}', values: 0+100x45}
      - {series: 'sluice_request_refusals_total{job="sluice", route="jobs", code="invalid_job"}', values: 0+5x20 150+50x24}
      - {series: 'sluice_request_refusals_total{job="sluice", route="other", code="not_found"}', values: 0+500x45}
    alert_rule_test:
      - {alertname: SluiceRequestsRefused, eval_time: 20m, exp_alerts: []}
      - alertname: SluiceRequestsRefused
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice, route: jobs, code: invalid_job}
            exp_annotations: {summary: "Requests to jobs keep being refused as invalid_job. The log has examples."}

  - name: refusals on a server that answers nothing else
    interval: 1m
    input_series:
      - {series: 'sluice_class_requests_total{job="sluice", class="direct"}', values: 0x30}
      - {series: 'sluice_request_refusals_total{job="sluice", route="jobs", code="model_not_found"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: SluiceRequestsRefused, eval_time: 5m, exp_alerts: []}
      - alertname: SluiceRequestsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice, route: jobs, code: model_not_found}
            exp_annotations: {summary: "Requests to jobs keep being refused as model_not_found. The log has examples."}

  - name: a model that takes turns in memory, but not one that loads now and then
    interval: 1m
    input_series:
      - {series: 'sluice_model_loads_total{job="sluice", model_name="a", replica="w/a"}', values: 1x9 2x9 3+2x25}
      - {series: 'sluice_model_loads_total{job="sluice", model_name="b", replica="w/b"}', values: 1x45}
    alert_rule_test:
      - {alertname: SluiceModelKeepsLoading, eval_time: 20m, exp_alerts: []}
      - alertname: SluiceModelKeepsLoading
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice, model_name: a, replica: w/a}
            exp_annotations: {summary: "Model a keeps taking turns in memory. Raise --memory, or give it a worker of its own."}

  - name: direct jobs that wait long, but not queued ones
    interval: 1m
    input_series:
      - {series: 'sluice_class_longest_wait_seconds{job="sluice", class="direct"}', values: 5x14 90x15}
      - {series: 'sluice_class_longest_wait_seconds{job="sluice", class="queued"}', values: 900x30}
    alert_rule_test:
      - {alertname: SluiceDirectJobsStarve, eval_time: 14m, exp_alerts: []}
      - alertname: SluiceDirectJobsStarve
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice}
            exp_annotations: {summary: "Direct jobs wait over a minute for workers. Add workers, or give bulk work a higher priority number."}

  - name: a batch that comes to a halt behind direct jobs
    interval: 1m
    input_series:
      - {series: 'sluice_queue_pending_jobs{job="sluice"}', values: 500x120}
      - {series: 'sluice_class_requests_total{job="sluice", class="direct"}', values: 0+10x120}
      - {series: 'sluice_class_requests_total{job="sluice", class="queued"}', values: 0+1x40 40x79}
    alert_rule_test:
      - {alertname: SluiceQueuedJobsStarve, eval_time: 60m, exp_alerts: []}
      - alertname: SluiceQueuedJobsStarve
        eval_time: 110m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice}
            exp_annotations: {summary: "Direct jobs are served, and no queued job has ended in half an hour. Add workers."}

  - name: preemptions, of which two orchestrators report the same
    interval: 1m
    input_series:
      - {series: 'sluice_class_requests_total{job="sluice", instance="a", class="direct"}', values: 0+10x60}
      - {series: 'sluice_num_preemptions_total{job="sluice", instance="a", replica="w"}', values: 0+7x25 205+30x34}
      - {series: 'sluice_num_preemptions_total{job="sluice", instance="b", replica="w"}', values: 0+7x25 205+30x34}
    alert_rule_test:
      - {alertname: SluiceManyPreemptions, eval_time: 25m, exp_alerts: []}
      - alertname: SluiceManyPreemptions
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice}
            exp_annotations: {summary: "Jobs lose KV more than once each, and compute it again. Raise --memory or lower --max-batch."}

  - name: a batch that fails, but not one that is cancelled
    interval: 1m
    input_series:
      - {series: 'sluice_class_requests_total{job="sluice", class="queued", outcome="succeeded"}', values: 0+100x50}
      - {series: 'sluice_class_requests_total{job="sluice", class="queued", outcome="cancelled"}', values: 0+100x50}
      - {series: 'sluice_class_requests_total{job="sluice", class="direct", outcome="failed"}', values: 0+100x50}
      - {series: 'sluice_class_requests_total{job="sluice", class="queued", outcome="failed"}', values: 0+5x20 130+30x29}
    alert_rule_test:
      - {alertname: SluiceQueuedJobsFail, eval_time: 20m, exp_alerts: []}
      - alertname: SluiceQueuedJobsFail
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice}
            exp_annotations: {summary: "Over a tenth of the queued jobs fail. Run sluice queue list to see in which batch."}

  - name: a queue that fills up
    interval: 1m
    input_series:
      - {series: 'sluice_queue_usage_ratio{job="sluice"}', values: 0.8x19 0.95x25}
    alert_rule_test:
      - {alertname: SluiceQueueNearlyFull, eval_time: 19m, exp_alerts: []}
      - alertname: SluiceQueueNearlyFull
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice}
            exp_annotations: {summary: "The durable queue is over 90% full, and will make senders wait. See --queue-storage and --memory."}

  - name: many wrong drafts, but not a few
    interval: 1m
    input_series:
      - {series: 'sluice_generation_tokens_total{job="sluice"}', values: 0+1000x130}
      - {series: 'sluice_spec_decode_num_accepted_tokens_total{job="sluice"}', values: 0+1x130}
      - {series: 'sluice_spec_decode_num_draft_tokens_total{job="sluice"}', values: 0+50x60 4000+1000x69}
    alert_rule_test:
      - {alertname: SluiceDraftsRarelyAccepted, eval_time: 60m, exp_alerts: []}
      - alertname: SluiceDraftsRarelyAccepted
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: info, job: sluice}
            exp_annotations: {summary: "Speculation drafts many tokens, and under a tenth of them are right. Try --speculate off."}

  - name: an encode stage that is never idle, but not a decode stage
    interval: 1m
    input_series:
      - {series: 'sluice_stage_busy_seconds_total{job="sluice", stage="encode"}', values: 0+30x25 808+58x34}
      - {series: 'sluice_stage_busy_seconds_total{job="sluice", stage="decode"}', values: 0+60x60}
    alert_rule_test:
      - {alertname: SluiceEncodeSaturated, eval_time: 25m, exp_alerts: []}
      - alertname: SluiceEncodeSaturated
        eval_time: 58m
        exp_alerts:
          - exp_labels: {severity: warning, job: sluice}
            exp_annotations: {summary: "The encode stage is busy over 90% of the time. Add encode workers, or send smaller pictures."}
