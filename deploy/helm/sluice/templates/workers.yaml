{{- range $pool := include "sluice.pools" . | fromJsonArray }}
{{- if $pool.gpu }}
{{- $_ := set $pool "tolerations" (append $pool.tolerations (dict "key" $pool.gpuResource "operator" "Exists" "effect" "NoSchedule")) }}
{{- end }}
{{- range $it := include "sluice.workloads" $pool | fromJsonArray }}
{{- $_ := set (set (set $it "root" $) "pod" $pool) "component" "worker" }}
---
{{ include "sluice.worker" $it }}
---
{{ include "sluice.disruptionBudget" $it }}
{{- if $pool.autoscaling.enabled }}
---
{{ include "sluice.scaledObject" $it }}
{{- end }}
{{- end }}
{{- if and (eq $pool.volume.type "shared") (not $pool.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "sluice.metadata" (dict "root" $ "name" $pool.name "component" "worker") }}
spec:
  {{- include "sluice.claim" (list $pool.volume "ReadWriteMany") | nindent 2 }}
{{- end }}
{{- end }}
