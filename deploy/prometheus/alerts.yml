groups:
  - name: sluice
    rules:
      - alert: SluiceDown
        expr: up{job="sluice"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Orchestrator {{ $labels.instance }} cannot be scraped."

      # Where workers start on demand, the next alert takes this one's place.
      - alert: SluiceStageHasNoWorker
        expr: min by (job, stage) (sluice_stage_ready_workers) == 0 unless on (job) sluice_model_expected
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No worker takes jobs for stage {{ $labels.stage }}. Run sluice stats to see why."

      - alert: SluiceModelHasNoWorker
        expr: |
          min by (job, model_name) (sluice_model_ready) == 0
            unless on (job, model_name) (
              sluice_model_expected unless on (job, model_name) (sluice_backlog_direct_jobs > 0 or sluice_backlog_queued_jobs > 0))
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
          summary: "Jobs have been retried for a quarter of an hour. Look at the advice of 'sluice stats'."

      - alert: SluiceBacklogStuck
        expr: |
          max by (job) (sluice_queue_pending_jobs) > 0
            unless sum by (job) (sluice_num_requests_running) > 0
            unless sum by (job) (increase(sluice_request_success_total[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The durable queue has jobs, and none runs."

      # Browsers and scanners ask for paths that do not exist.
      - alert: SluiceRequestsRefused
        expr: |
          sum by (job, route, code) (rate(sluice_request_refusals_total{code!~"not_found|not_ended"}[5m]))
            > on (job) group_left 0.1 * sum by (job) (rate(sluice_class_requests_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.route }} keep being refused as {{ $labels.code }}. The log has examples."

      - alert: SluiceModelKeepsLoading
        expr: max by (job, model_name, replica) (increase(sluice_model_loads_total[10m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Model {{ $labels.model_name }} keeps taking turns in memory. Raise --memory, or give it a worker of its own."

      - alert: SluiceDirectJobsStarve
        expr: max by (job) (sluice_class_longest_wait_seconds{class="direct"}) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Direct jobs wait over a minute for workers. Add workers, or give bulk work a higher priority number."

      # A batch alone keeps its own jobs waiting, and that is no fault.
      - alert: SluiceQueuedJobsStarve
        expr: |
          max by (job) (sluice_queue_pending_jobs) > 0
            and sum by (job) (increase(sluice_class_requests_total{class="queued"}[30m])) == 0
            and sum by (job) (increase(sluice_class_requests_total{class="direct"}[30m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Direct jobs are served, and no queued job has ended in half an hour. Add workers."

      - alert: SluiceManyPreemptions
        expr: |
          sum by (job) (max by (job, replica) (rate(sluice_num_preemptions_total[10m])))
            > sum by (job) (rate(sluice_class_requests_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Jobs lose KV more than once each, and compute it again. Raise --memory or lower --max-batch."

      - alert: SluiceQueuedJobsFail
        expr: |
          sum by (job) (rate(sluice_class_requests_total{class="queued", outcome="failed"}[10m]))
            > 0.1 * sum by (job) (rate(sluice_class_requests_total{class="queued", outcome!="cancelled"}[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the queued jobs fail. Run sluice queue list to see in which batch."

      - alert: SluiceQueueNearlyFull
        expr: max by (job) (sluice_queue_usage_ratio) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The durable queue is over 90% full, and will make senders wait. See --queue-storage and --memory."

      - alert: SluiceDraftsRarelyAccepted
        expr: |
          sum by (job) (rate(sluice_spec_decode_num_accepted_tokens_total[30m]))
            < 0.1 * sum by (job) (rate(sluice_spec_decode_num_draft_tokens_total[30m]))
          and sum by (job) (rate(sluice_spec_decode_num_draft_tokens_total[30m]))
            > 0.5 * sum by (job) (rate(sluice_generation_tokens_total[30m]))
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Speculation drafts many tokens, and under a tenth of them are right. Try --speculate off."

      - alert: SluiceEncodeSaturated
        expr: max by (job) (rate(sluice_stage_busy_seconds_total{stage="encode"}[10m])) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The encode stage is busy over 90% of the time. Add encode workers, or send smaller pictures."
