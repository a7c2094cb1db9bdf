{{- $pod := .Values.orchestrator }}
{{- $it := dict "root" . "name" (printf "%s-orchestrator" (include "sluice.name" .)) "component" "orchestrator" "pod" $pod }}
{{- $expected := list }}
{{- range prepend (keys .Values.models | sortAlpha) .Values.defaultModel | compact | uniq }}
{{- $model := get $.Values.models . | default dict }}
{{- $expected = append $expected (printf "%s=%s" ($model.name | default .) ($model.ability | default "generate")) }}
{{- end }}
{{- /* After SIGTERM it refuses new jobs, so the Service must have dropped it by then. */}}
{{- $leaveSeconds := 5 }}
apiVersion: apps/v1
kind: Deployment
{{ include "sluice.metadata" $it }}
spec:
  replicas: {{ $pod.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "sluice.selector" $it | nindent 6 }}
  template:
    {{- include "sluice.pod" $it | nindent 4 }}
      terminationGracePeriodSeconds: {{ add $leaveSeconds $pod.drainSeconds 15 }}
      containers:
        - name: orchestrator
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
          args:
            - orchestrator
            - --listen=0.0.0.0:8000
            - --drain-timeout={{ int $pod.drainSeconds }}s
            - --cold-start-timeout={{ int $pod.coldStartSeconds }}s
            {{- include "sluice.flags" (merge (dict "expect-model" $expected) $pod.settings) | trim | nindent 12 }}
          lifecycle:
            preStop: {sleep: {seconds: {{ $leaveSeconds }}}}
          resources:
            requests: {memory: {{ $pod.memory }}, cpu: {{ quote $pod.cpu }}}
            limits: {memory: {{ $pod.memory }}}
          {{- include "sluice.process" $it | nindent 10 }}
      {{- with concat (include "sluice.natsVolumes" . | fromYamlArray) $pod.volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
{{ include "sluice.disruptionBudget" $it }}
---
apiVersion: v1
kind: Service
{{ include "sluice.metadata" (dict "root" . "name" (include "sluice.name" .) "component" "orchestrator") }}
  {{- with $pod.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $pod.service.type }}
  selector:
    {{- include "sluice.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: {{ $pod.service.port }}, targetPort: http}
