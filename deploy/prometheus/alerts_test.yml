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
            exp_annotations: {summary: "Jobs have been retried for a quarter of an hour. Look at the workers' logs."}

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
