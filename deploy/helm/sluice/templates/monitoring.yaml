{{- $monitoring := .Values.monitoring }}
{{- $it := dict "root" . "name" (include "sluice.name" .) "labels" $monitoring.labels }}
{{- if $monitoring.podMonitor }}
---
# The orchestrators report on the workers. A PodMonitor also reaches one that drains, and still has jobs.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "sluice.metadata" $it }}
spec:
  selector:
    matchLabels:
      {{- include "sluice.selector" (dict "root" . "component" "orchestrator") | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ $monitoring.scrapeSeconds }}s
      authorization:
        credentials: {name: {{ include "sluice.secretName" . | quote }}, key: token}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "sluice.job" . | quote }}}
{{- end }}

{{- if $monitoring.alerts }}
{{- /* Each series is narrowed to this release, since one Prometheus may have the rules of several. */}}
{{- $match := printf "job=%q" (include "sluice.job" .) }}
{{- $rules := include "sluice.file" (dict "root" . "path" "files/alerts.yml") | fromYaml }}
{{- range $rules.groups }}
{{- range .rules }}
{{- $expr := replace `job="sluice"` $match .expr }}
{{- $expr = regexReplaceAll `\b(sluice_\w+)\{` $expr (printf "${1}{%s, " $match) }}
{{- $_ := set . "expr" (regexReplaceAll `\b(sluice_\w+)([^\w{]|$)` $expr (printf "${1}{%s}${2}" $match)) }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "sluice.metadata" $it }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "sluice.metadata" (dict "root" . "name" (printf "%s-dashboard" $it.name) "labels" $monitoring.dashboardLabels) }}
data:
  sluice.json: {{ include "sluice.file" (dict "root" . "path" "files/dashboard.json") | quote }}
{{- end }}
