{{/* The helpers here take one workload of sluice.workloads, with its pool as `pod`. */}}

{{- define "sluice.workerKind" -}}
{{ eq .pod.volume.type "perPod" | ternary "StatefulSet" "Deployment" }}
{{- end }}

{{- define "sluice.worker" -}}
{{- $pool := .pod }}
{{- $isAuto := eq $pool.layers "auto" -}}
apiVersion: apps/v1
kind: {{ include "sluice.workerKind" . }}
{{ include "sluice.metadata" . }}
spec:
  {{- if not $pool.autoscaling.enabled }}
  replicas: {{ mul $pool.replicas .pods }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "sluice.selector" . | nindent 6 }}
  {{- /* Parts of different releases form no ring. So where all parts are one workload, no new pod can wait to be ready alone. */}}
  {{- if eq $pool.volume.type "perPod" }}
  {{- if $isAuto }}{{ $_ := set . "readyPath" "/health" }}{{ end }}
  serviceName: {{ .name }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: models}
      spec:
        {{- include "sluice.claim" (list $pool.volume "ReadWriteOnce") | nindent 8 }}
  {{- else }}
  {{- $step := $isAuto | ternary "100%" "25%" }}
  progressDeadlineSeconds: 86400 # a download may take hours
  strategy:
    rollingUpdate: {maxSurge: {{ $pool.surge | ternary $step 0 }}, maxUnavailable: {{ $pool.surge | ternary 0 $step }}}
  {{- end }}
  template:
    {{- include "sluice.pod" . | nindent 4 }}
      terminationGracePeriodSeconds: {{ add $pool.drainSeconds 15 }}
      containers:
        {{- include "sluice.workerContainer" . | nindent 8 }}
      {{- $volumes := concat (include "sluice.natsVolumes" .root | fromYamlArray) $pool.volumes }}
      {{- if eq $pool.volume.type "emptyDir" }}
      {{- $volumes = append $volumes (dict "name" "models" "emptyDir" (dict "sizeLimit" $pool.volume.size)) }}
      {{- else if eq $pool.volume.type "shared" }}
      {{- $claim := dict "claimName" ($pool.volume.existingClaim | default $pool.name) }}
      {{- $volumes = append $volumes (dict "name" "models" "persistentVolumeClaim" $claim) }}
      {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}

{{- define "sluice.workerContainer" -}}
{{- $pool := .pod }}
{{- $image := .root.Values.image }}
{{- $flags := merge (dict "model" (printf "%s=%s" $pool.modelName $pool.source)) (pick . "layers") $pool.settings }}
{{- $cpu := toString $pool.cpu }}
{{- $cores := divf (trimSuffix "m" $cpu) (hasSuffix "m" $cpu | ternary 1000 1) }}
{{- if not $pool.limitCPU }}{{ $_ := merge $flags (dict "threads" (max 1 (int $cores))) }}{{ end }}
{{- if $pool.gpu }}{{ $_ := set $flags "device" "cuda" }}{{ end -}}
- name: worker
  image: "{{ $image.repository }}:{{ $pool.gpu | ternary $image.cudaTag $image.tag }}"
  args:
    - worker
    - --stage={{ join "," $pool.stages }}
    - --health-listen=0.0.0.0:8000
    - --drain-timeout={{ int $pool.drainSeconds }}s
    {{- include "sluice.flags" $flags | trim | nindent 4 }}
  resources:
    requests:
      memory: {{ $pool.memory }}
      cpu: {{ quote $pool.cpu }}
    limits:
      memory: {{ $pool.memory }}
      {{- if $pool.limitCPU }}
      cpu: {{ quote $pool.cpu }}
      {{- end }}
      {{- if $pool.gpu }}
      {{ $pool.gpuResource }}: 1
      {{- end }}
  {{- $_ := set . "mounts" (list (dict "name" "models" "mountPath" "/data")) }}
  {{- $_ = set . "env" (include "sluice.workerVariables" . | fromYamlArray) }}
  {{- include "sluice.process" . | nindent 2 }}
{{- end }}

{{- define "sluice.workerVariables" -}}
- {name: SLUICE_REPLICA, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: SLUICE_CACHE_DIR, value: /data/cache}
- {name: HF_HOME, value: /data/huggingface}
{{ include "sluice.secretVariable" (list "SLUICE_OPERATOR_TOKEN" (include "sluice.secretName" .root) "operator-token") }}
{{- with .root.Values.secrets.huggingFace }}
{{ include "sluice.secretVariable" (list "HF_TOKEN" . "token") }}
{{- end }}
{{- if .pod.gpu }}
- {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
- {name: CUDA_CACHE_PATH, value: /data/cuda} # for the compiled kernels
{{- end }}
{{- end }}

{{- define "sluice.scaledObject" -}}
{{- $scaling := .pod.autoscaling }}
{{- $keda := .root.Values.keda -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "sluice.metadata" . }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: {{ include "sluice.workerKind" . }}, name: {{ .name }}}
  {{- /* From zero it goes straight to one whole replica, which may be several pods. */}}
  {{- if not $scaling.minReplicas }}
  idleReplicaCount: 0
  {{- end }}
  minReplicaCount: {{ mul (max 1 $scaling.minReplicas) .pods }}
  maxReplicaCount: {{ mul $scaling.maxReplicas .pods }}
  pollingInterval: {{ $keda.pollSeconds }}
  cooldownPeriod: {{ int $scaling.idleSeconds }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $keda.prometheusURL }}
        query: {{ include "sluice.backlogQuery" . | quote }}
        threshold: {{ divf $scaling.jobsPerReplica .pods | quote }}
        ignoreNullValues: "false" # without data the pool keeps its size
        {{- with $keda.authentication }}
        authModes: {{ quote $keda.authModes }}
      authenticationRef: {name: {{ quote . }}}
        {{- end }}
{{- end }}
