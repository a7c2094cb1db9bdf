{{- if not .Values.secrets.existingSecret }}
{{- $name := include "sluice.name" . }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name | dig "data" dict }}
apiVersion: v1
kind: Secret
{{ include "sluice.metadata" (dict "root" . "name" $name) }}
data:
  {{- range list "token" "operator-token" "nats-pipeline-password" "nats-submitter-password" "nats-route-password" }}
  {{ . }}: {{ get $installed . | default (randAlphaNum 32 | b64enc) }}
  {{- end }}
{{- end }}
