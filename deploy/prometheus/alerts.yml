groups:
  - name: sluice
    rules:
      - alert: SluiceDown
        expr: up{job="sluice"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Orchestrator {{ $labels.instance }} cannot be scraped."

      - alert: SluiceStageHasNoWorker
        expr: min by (job, stage) (sluice_stage_ready_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No worker takes jobs for stage {{ $labels.stage }}. Run sluice stats to see why."

      - alert: SluiceModelHasNoWorker
        expr: min by (job, model_name) (sluice_model_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Model {{ $labels.model_name }} lacks a worker for some stage. Run sluice stats to see which."

      # A caller's own mistakes and cancellations are not the pipeline's failures.
      - alert: SluiceJobsFail
        expr: |
          sum by (job) (rate(sluice_request_failure_total{
            reason!~"invalid_job|model_not_found|context_exceeded|cancelled|id_conflict|invalid_edit"}[5m]))
            > 0.05 * sum by (job) (rate(sluice_request_success_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "More than one job fails for every 20 that succeed."

      - alert: SluiceJobsWait
        expr: |
          sum by (job) (rate(sluice_ledger_seconds_total{entry="queue"}[10m]))
            / sum by (job) (rate(sluice_ledger_seconds_total[10m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Jobs spend over half of their time in the queue. Raise --max-batch or add workers."

      - alert: SluiceExpertCacheTooSmall
        expr: max by (job, replica) (rate(sluice_expert_cache_wait_seconds_total[10m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.replica }} waits for experts over half of the time. Raise --expert-cache."

      - alert: SluiceKVNearlyFull
        expr: max by (job, replica) (sluice_kv_used_bytes / sluice_kv_limit_bytes) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "KV on {{ $labels.replica }} is over 90% full. Raise --memory or lower --max-batch."

      - alert: SluiceAttemptsKeepFailing
        expr: sum by (job) (rate(sluice_request_retries_total{reason!="worker_busy"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Jobs have been retried for a quarter of an hour. Look at the workers' logs."

      - alert: SluiceBacklogStuck
        expr: |
          max by (job) (sluice_queue_pending_jobs) > 0
            unless sum by (job) (sluice_num_requests_running) > 0
            unless sum by (job) (increase(sluice_request_success_total[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The durable queue has jobs, and none runs."
