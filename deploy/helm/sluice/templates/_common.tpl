{{/* What the templates share. A helper that takes a dict gets the chart's context in it as `root`. */}}

{{- define "sluice.name" -}}
{{ contains "sluice" .Release.Name | ternary .Release.Name (printf "%s-sluice" .Release.Name) }}
{{- end }}

{{- define "sluice.secretName" -}}
{{ .Values.secrets.existingSecret | default (include "sluice.name" .) }}
{{- end }}

{{- define "sluice.job" -}}
{{ .Values.monitoring.job | default (printf "%s/%s" .Release.Namespace (include "sluice.name" .)) }}
{{- end }}

{{/* The labels that select pods: the release's, or those of a component, or of one workload of it. */}}
{{- define "sluice.selector" -}}
app.kubernetes.io/name: sluice
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .component }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- range $key, $value := .selector }}
{{ $key }}: {{ $value | quote }}
{{- end }}
{{- end }}

{{/* The metadata of the object `name`, with any `labels`. */}}
{{- define "sluice.metadata" -}}
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "sluice.selector" . | nindent 4 }}
    app.kubernetes.io/managed-by: {{ .root.Release.Service }}
    helm.sh/chart: {{ printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_" }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* A pod's template up to its containers, from the values in `pod`. The caller's lines continue its spec. */}}
{{- define "sluice.pod" -}}
metadata:
  labels:
    {{- merge (include "sluice.selector" . | fromYaml) .pod.podLabels | toYaml | nindent 4 }}
  {{- with merge (dict) (.annotations | default dict) .pod.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- $fields := pick .pod "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" }}
  {{- $fields = merge $fields (pick .root.Values "imagePullSecrets" "serviceAccountName") }}
  {{- $_ := set $fields "securityContext" .root.Values.podSecurityContext }}
  {{- range $key, $value := $fields }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  {{- if not .pod.topologySpreadConstraints }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "sluice.selector" . | nindent 10 }}
  {{- end }}
{{- end }}

{{/* A pod that is not ready may always be evicted, or the rest of a broken ring could block a node's drain. */}}
{{- define "sluice.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "sluice.metadata" . }}
spec:
  maxUnavailable: {{ .pod.maxUnavailable | default 1 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sluice.selector" . | nindent 6 }}
{{- end }}

{{/* The spec of a claim, from a list of the values of a volume and an access mode. */}}
{{- define "sluice.claim" -}}
accessModes: [{{ last . }}]
resources: {requests: {storage: {{ (first .).size }}}}
{{- with (first .).storageClass }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* A variable from a list of its name, a secret and a key. */}}
{{- define "sluice.secretVariable" -}}
- name: {{ index . 0 }}
  valueFrom: {secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}}}
{{- end }}

{{/* The bytes of a size such as 512Mi or 1.5Gi. */}}
{{- define "sluice.bytes" -}}
{{- $units := dict "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- mulf (regexFind "^[0-9.]+" .) (regexFind "[MGT]i$" . | get $units) | int64 }}
{{- end }}

{{/* A file that the chart shares with the rest of deploy/. */}}
{{- define "sluice.file" -}}
{{- $text := .root.Files.Get .path }}
{{- if not (contains "\n" $text) }}
{{- fail (printf "%s must be a symbolic link: clone with `git clone -c core.symlinks=true`" .path) }}
{{- end }}
{{- $text }}
{{- end }}
