{{/* The stages that a model needs, as a JSON list. */}}
{{- define "sluice.stagesOf" -}}
{{- $pipeline := list "prefill" "decode" "postprocess" }}
{{- get (dict "generate" $pipeline "see" (append $pipeline "encode")) (.ability | default "generate") | default (list "encode") | toJson }}
{{- end }}

{{/*
Every pool with the defaults filled in, as a JSON list. Beside the keys of `worker`, each has:
  path      its place in the values, for errors
  modelKey, modelName, source, poolKey
  name      of its objects
*/}}
{{- define "sluice.pools" -}}
{{- $pools := list }}
{{- range $modelKey, $model := .Values.models }}
{{- range $poolKey, $own := $model.pools | default (dict "main" dict) }}
{{- $pool := mergeOverwrite (deepCopy $.Values.worker) (pick $model "settings" | deepCopy) (deepCopy $own) }}
{{- $_ := set $pool "stages" ($pool.stages | default (include "sluice.stagesOf" $model | fromJsonArray)) }}
{{- $_ = set $pool "path" (printf "models.%s.pools.%s" $modelKey $poolKey) }}
{{- $_ = set $pool "name" (printf "%s-%s-%s" (include "sluice.name" $) $modelKey $poolKey) }}
{{- $_ = merge $pool (dict "modelKey" $modelKey "modelName" ($model.name | default $modelKey) "source" $model.source "poolKey" $poolKey) }}
{{- $pools = append $pools $pool }}
{{- end }}
{{- end }}
{{- toJson $pools }}
{{- end }}

{{/*
A pool's workloads, as a JSON list. Fixed parts have one each, since their flags differ. Each has:
  name, selector
  layers    the value of --layers, if any
  pods      for each replica of the pool
*/}}
{{- define "sluice.workloads" -}}
{{- $workloads := list }}
{{- $selector := dict "sluice/model" .modelKey "sluice/pool" .poolKey }}
{{- if eq .layers "auto" }}
{{- $workloads = list (dict "name" .name "selector" $selector "layers" "auto" "pods" .parts) }}
{{- else if eq (int .parts) 1 }}
{{- $workloads = list (dict "name" .name "selector" $selector "pods" 1) }}
{{- else }}
{{- range $i := untilStep 1 (add1 .parts | int) 1 }}
{{- $part := dict "name" (printf "%s-%d" $.name $i) "layers" (printf "%d/%d" $i (int $.parts)) "pods" 1 }}
{{- $workloads = append $workloads (set $part "selector" (merge (dict "sluice/part" (toString $i)) $selector)) }}
{{- end }}
{{- end }}
{{- toJson $workloads }}
{{- end }}

{{/*
The jobs that wait or run and need a stage of the pool. Each orchestrator reports its own direct jobs, and the whole queue.
The result is empty if no orchestrator was scraped.
*/}}
{{- define "sluice.backlogQuery" -}}
{{- $match := printf "{job=%q, model_name=%q, stage=~%q}" (include "sluice.job" .root) .pod.modelName (join "|" .pod.stages) -}}
max(sum by (stage) (sluice_backlog_direct_jobs{{ $match }} or max by (stage) (sluice_backlog_queued_jobs{{ $match }})))
{{- end }}
