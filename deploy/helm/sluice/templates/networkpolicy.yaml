{{- define "sluice.policy" -}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "sluice.metadata" (set . "name" (printf "%s-%s" (include "sluice.name" .root) .component)) }}
spec:
  policyTypes: [Ingress]
  podSelector:
    matchLabels:
      {{- include "sluice.selector" . | nindent 6 }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- /* Nothing but the kubelet calls a worker, and policies do not apply to that. */}}
{{ include "sluice.policy" (dict "root" . "component" "worker") }}
{{ include "sluice.policy" (dict "root" . "component" "orchestrator") }}
  ingress:
    - ports: [{port: http}]
      {{- with .Values.networkPolicy.httpFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if not .Values.nats.external.url }}
{{ include "sluice.policy" (dict "root" . "component" "nats") }}
  ingress:
    - ports: [{port: client}]
      from:
        - podSelector:
            matchLabels:
              {{- include "sluice.selector" (dict "root" .) | nindent 14 }}
        {{- with .Values.networkPolicy.natsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    - ports: [{port: cluster}]
      from:
        - podSelector:
            matchLabels:
              {{- include "sluice.selector" (dict "root" . "component" "nats") | nindent 14 }}
{{- end }}
{{- end }}
