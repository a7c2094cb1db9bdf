{{- /* Refuses the mistakes that values.schema.json cannot see or cannot explain. It makes no object. */ -}}

{{- define "sluice.checkSettings" -}}
{{- $owners := dict
  "token" "secrets" "operator-token" "secrets" "nats-token" "nats.external" "nats" "nats.external" "prefix" "nats.external"
  "nats-creds" "nats.external" "nats-ca" "nats.external" "nats-cert" "nats.external" "nats-key" "nats.external"
  "nats-listen" "nats" "data-dir" "nats.volume" "listen" "orchestrator.service" "health-listen" "the probes"
  "model" "models" "expect-model" "models" "stage" "stages" "layers" "parts and layers" "device" "gpu" "replica" "the pod's name"
  "drain-timeout" "drainSeconds" "cold-start-timeout" "coldStartSeconds" }}
{{- range $flag, $_ := .settings }}
{{- with get $owners $flag }}
{{- fail (printf "%s.settings.%s cannot be set: the chart takes it from %s" $.path $flag .) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* The bytes of a flag's size in M, G or T, and otherwise nothing. */}}
{{- define "sluice.flagBytes" -}}
{{- $size := regexReplaceAll "^([0-9.]+) *([MGT]).*" (upper (toString .)) "${1}${2}i" }}
{{- if hasSuffix "i" $size }}{{ include "sluice.bytes" $size }}{{ end }}
{{- end }}

{{- define "sluice.checkPool" -}}
{{- $pool := .pool }}
{{- include "sluice.checkSettings" $pool }}
{{- $isSplit := or (eq $pool.layers "auto") (gt (int $pool.parts) 1) }}
{{- if and $isSplit (not (and (has "prefill" $pool.stages) (has "decode" $pool.stages))) }}
{{- fail (printf "%s is split, so its stages must include prefill and decode" $pool.path) }}
{{- end }}
{{- if and $pool.gpu (not .root.Values.image.cudaTag) }}
{{- fail (printf "%s has a GPU, so set image.cudaTag to an image with the CUDA build" $pool.path) }}
{{- end }}
{{- if and $pool.volume.existingClaim (ne $pool.volume.type "shared") }}
{{- fail (printf "%s.volume.existingClaim needs the type shared" $pool.path) }}
{{- end }}
{{- with $pool.settings.memory }}
{{- if ge (include "sluice.flagBytes" . | int64) (include "sluice.bytes" $pool.memory | int64) }}
{{- fail (printf "%s.settings.memory must be below the pod's memory, %s: leave it out, and it follows that" $pool.path $pool.memory) }}
{{- end }}
{{- end }}
{{- range $pool.volumes }}
{{- if and (eq (dig "emptyDir" "medium" "" .) "Memory") (not $pool.settings.memory) }}
{{- fail (printf "%s.volumes: the files in %s count against the pod's memory, so leave room with settings.memory" $pool.path .name) }}
{{- end }}
{{- end }}
{{- with $pool.autoscaling }}
{{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
{{- fail (printf "%s.autoscaling.minReplicas is above maxReplicas" $pool.path) }}
{{- end }}
{{- if and .enabled (eq $pool.layers "auto") (gt (int .maxReplicas) 1) }}
{{- fail (printf "%s has layers: auto, so set its autoscaling.maxReplicas to 1: each change of size would restart its running jobs" $pool.path) }}
{{- end }}
{{- if and .enabled (not $.root.Values.keda.prometheusURL) }}
{{- fail (printf "%s has autoscaling, so set keda.prometheusURL" $pool.path) }}
{{- end }}
{{- if and .enabled (not (or $.root.Values.monitoring.podMonitor $.root.Values.monitoring.job)) }}
{{- fail (printf "%s has autoscaling, so set monitoring.podMonitor, or monitoring.job if you scrape the orchestrators yourself" $pool.path) }}
{{- end }}
{{- end }}
{{- end }}

{{- if not (and .Values.image.repository .Values.image.tag) }}
{{- fail "set image.repository and image.tag: no image is published, so build deploy/Dockerfile and push it to your registry" }}
{{- end }}
{{- if not .Values.models }}
{{- fail "set at least one model, as in models.chat.source=ibm-granite/granite-3.1-1b-a400m-instruct" }}
{{- end }}
{{- if and .Values.defaultModel (not (hasKey .Values.models .Values.defaultModel)) }}
{{- fail (printf "defaultModel is %s, which is no key of models" .Values.defaultModel) }}
{{- end }}
{{- with .Values.nats.external }}
{{- if contains "@" .url }}
{{- fail "nats.external.url must have no login: put that in the secret that nats.external.existingSecret names" }}
{{- end }}
{{- if and .url (ne .login "none") (not .existingSecret) }}
{{- fail (printf "nats.external.login is %s, so set nats.external.existingSecret" .login) }}
{{- end }}
{{- end }}
{{- if gt (len (include "sluice.name" .)) 40 }}
{{- fail "the release's name is too long for the names of its objects: use at most 33 characters" }}
{{- end }}
{{- include "sluice.checkSettings" (dict "path" "orchestrator" "settings" .Values.orchestrator.settings) }}
{{- $storage := 0 }}
{{- range list "queue-storage" "result-storage" }}
{{- $storage = add $storage (get $.Values.orchestrator.settings . | include "sluice.flagBytes" | int64) }}
{{- end }}
{{- if and (not .Values.nats.external.url) (gt (mul $storage 10) (mul (include "sluice.bytes" .Values.nats.volume.size) 9)) }}
{{- fail (printf "orchestrator.settings: queue-storage and result-storage exceed 90%% of nats.volume.size, %s" .Values.nats.volume.size) }}
{{- end }}

{{- $stagesByModel := dict }}
{{- $pathByName := dict }}
{{- range $pool := include "sluice.pools" . | fromJsonArray }}
{{- include "sluice.checkPool" (dict "root" $ "pool" $pool) }}
{{- $_ := set $stagesByModel .modelKey (concat (get $stagesByModel .modelKey | default list) .stages) }}
{{- range include "sluice.workloads" $pool | fromJsonArray }}
{{- /* A StatefulSet's pods have a label of its name and 11 more characters. */}}
{{- if gt (len .name) 52 }}
{{- fail (printf "%s: the name %s has over 52 characters: shorten the keys, or the release's name" $pool.path .name) }}
{{- end }}
{{- if hasKey $pathByName .name }}
{{- fail (printf "%s and %s would both be named %s" (get $pathByName .name) $pool.path .name) }}
{{- end }}
{{- $_ = set $pathByName .name $pool.path }}
{{- end }}
{{- end }}

{{- $keyByName := dict }}
{{- range $key, $model := .Values.models }}
{{- $name := $model.name | default $key }}
{{- if hasKey $keyByName $name }}
{{- fail (printf "models.%s and models.%s both have the name %s" (get $keyByName $name) $key $name) }}
{{- end }}
{{- $_ := set $keyByName $name $key }}
{{- $needed := include "sluice.stagesOf" $model | fromJsonArray }}
{{- $present := get $stagesByModel $key }}
{{- range $needed }}
{{- if not (or (has . $present) $.Values.orchestrator.settings.pipeline) }}
{{- fail (printf "models.%s has no pool with the stage %s" $key .) }}
{{- end }}
{{- end }}
{{- range $present }}
{{- if not (has . $needed) }}
{{- fail (printf "models.%s has the ability %s, which does not use the stage %s" $key ($model.ability | default "generate") .) }}
{{- end }}
{{- end }}
{{- end }}
