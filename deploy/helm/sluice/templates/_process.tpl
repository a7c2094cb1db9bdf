{{/* What the containers of orchestrators and workers share. */}}

{{/* Flags from a map. A list repeats its flag. */}}
{{- define "sluice.flags" -}}
{{- range $flag, $values := . }}
{{- range kindIs "slice" $values | ternary $values (list $values) }}
- {{ printf "--%s=%s" $flag (kindIs "string" . | ternary . (toJson .)) | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* The container's fields from its security context on. `pod` has its values, and `readyPath` its readiness probe. */}}
{{- define "sluice.process" -}}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
securityContext: {{ toJson .root.Values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
ports:
  - {name: http, containerPort: 8000}
{{- /* The port opens before the model is fetched, and ?live answers 200 for as long as that takes. */}}
startupProbe:
  httpGet: {port: http, path: "/health?live"}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 120
livenessProbe:
  httpGet: {port: http, path: "/health?live"}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {port: http, path: {{ .readyPath | default "/health?ready" | quote }}}
  periodSeconds: 2
  timeoutSeconds: 5
{{- with concat (include "sluice.natsMounts" .root | fromYamlArray) (.mounts | default list) .pod.volumeMounts }}
volumeMounts:
  {{- toYaml . | nindent 2 }}
{{- end }}
env:
  {{- include "sluice.secretVariable" (list "SLUICE_TOKEN" (include "sluice.secretName" .root) "token") | nindent 2 }}
  {{- include "sluice.natsVariables" .root | nindent 2 }}
  {{- with concat (.env | default list) .pod.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Kubernetes fills in $(NAME) when the container starts, so no object but the secret holds a password. */}}
{{- define "sluice.natsVariables" -}}
{{- $external := .Values.nats.external }}
{{- if not $external.url -}}
{{ include "sluice.secretVariable" (list "NATS_PASSWORD" (include "sluice.secretName" .) "nats-pipeline-password") }}
- {name: SLUICE_NATS, value: "nats://pipeline:$(NATS_PASSWORD)@{{ include "sluice.name" . }}-nats.{{ .Release.Namespace }}.svc:4222"}
{{- else -}}
- {name: SLUICE_PREFIX, value: {{ quote $external.prefix }}}
{{- $url := $external.url }}
{{- if eq $external.login "token" }}
{{ include "sluice.secretVariable" (list "SLUICE_NATS_TOKEN" $external.existingSecret "token") }}
{{- else if eq $external.login "password" }}
{{ include "sluice.secretVariable" (list "NATS_USER" $external.existingSecret "user") }}
{{ include "sluice.secretVariable" (list "NATS_PASSWORD" $external.existingSecret "password") }}
{{- $url = replace "://" "://$(NATS_USER):$(NATS_PASSWORD)@" $url }}
{{- else if eq $external.login "credentials" }}
- {name: SLUICE_NATS_CREDS, value: /etc/sluice/nats-login/credentials}
{{- else if eq $external.login "certificate" }}
- {name: SLUICE_NATS_CERT, value: /etc/sluice/nats-login/tls.crt}
- {name: SLUICE_NATS_KEY, value: /etc/sluice/nats-login/tls.key}
{{- end }}
- {name: SLUICE_NATS, value: {{ quote $url }}}
{{- end }}
{{- if include "sluice.natsCA" . }}
- {name: SLUICE_NATS_CA, value: /etc/sluice/nats-ca/ca.crt}
{{- end }}
{{- end }}

{{- define "sluice.natsCA" -}}
{{ empty .Values.nats.external.url | ternary .Values.nats.tlsSecret .Values.nats.external.caSecret }}
{{- end }}

{{- define "sluice.natsVolumes" -}}
{{- with include "sluice.natsCA" . }}
- name: nats-ca
  secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- with .Values.nats.external }}
{{- if and .url (has .login (list "credentials" "certificate")) }}
- name: nats-login
  secret: {secretName: {{ quote .existingSecret }}}
{{- end }}
{{- end }}
{{- end }}

{{- define "sluice.natsMounts" -}}
{{- range include "sluice.natsVolumes" . | fromYamlArray }}
- {name: {{ .name }}, mountPath: /etc/sluice/{{ .name }}, readOnly: true}
{{- end }}
{{- end }}
