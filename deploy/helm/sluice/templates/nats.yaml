{{- define "sluice.natsConfig" -}}
{{- $nats := .Values.nats }}
{{- $tls := `tls {cert_file: "/etc/nats-tls/tls.crt", key_file: "/etc/nats-tls/tls.key", ca_file: "/etc/nats-tls/ca.crt"}` -}}
accounts.conf: |
  {{- include "sluice.file" (dict "root" . "path" "files/nats.conf") | trim | nindent 2 }}
nats.conf: |
  # What follows replaces the keys of the same name in it.
  include accounts.conf

  server_name: $SERVER_NAME
  listen: "0.0.0.0:4222"
  http: "0.0.0.0:8222"
  {{- if $nats.tlsSecret }}
  {{ $tls }}
  {{- end }}
  jetstream {
    store_dir: "/data"
    sync_interval: always
    max_file_store: {{ div (mul (include "sluice.bytes" $nats.volume.size) 9) 10 }}
  }
  {{- if gt (int $nats.replicas) 1 }}
  cluster {
    name: sluice
    listen: "0.0.0.0:6222"
    authorization {user: route, password: $ROUTE_PASSWORD}
    routes: $ROUTES
    {{- if $nats.tlsSecret }}
    {{ $tls }}
    {{- end }}
  }
  {{- end }}
{{- end }}

{{- if not .Values.nats.external.url }}
{{- $nats := .Values.nats }}
{{- $name := printf "%s-nats" (include "sluice.name" .) }}
{{- $config := include "sluice.natsConfig" . }}
{{- $it := dict "root" . "name" $name "component" "nats" "pod" $nats "annotations" (dict "checksum/config" (sha256sum $config)) }}
{{- $routes := list }}
{{- range until (int $nats.replicas) }}
{{- $routes = append $routes (printf "nats://route:$(route_password)@%s-%d.%s-nodes.%s.svc:6222" $name . $name $.Release.Namespace) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{ include "sluice.metadata" $it }}
data:
  {{- $config | nindent 2 }}
---
apiVersion: apps/v1
kind: StatefulSet
{{ include "sluice.metadata" $it }}
spec:
  replicas: {{ $nats.replicas }}
  serviceName: {{ $name }}-nodes
  podManagementPolicy: Parallel # no node is ready before a quorum runs
  selector:
    matchLabels:
      {{- include "sluice.selector" $it | nindent 6 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        {{- include "sluice.claim" (list $nats.volume "ReadWriteOnce") | nindent 8 }}
  template:
    {{- include "sluice.pod" $it | nindent 4 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: nats
          image: {{ quote $nats.image }}
          args: [--config, /etc/nats/nats.conf]
          securityContext: {{ toJson .Values.securityContext }}
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          env:
            - {name: pod_name, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- /* The server parses a variable as a value of its config, so each is put in quotes. */}}
            - {name: SERVER_NAME, value: '"$(pod_name)"'}
            {{- range list "pipeline" "submitter" "route" }}
            {{- $variable := printf "%s_password" . }}
            {{- include "sluice.secretVariable" (list $variable (include "sluice.secretName" $) (printf "nats-%s-password" .)) | nindent 12 }}
            - {name: {{ upper $variable }}, value: '"$({{ $variable }})"'}
            {{- end }}
            - {name: ROUTES, value: {{ toJson $routes | squote }}}
            - {name: GOMEMLIMIT, value: "{{ div (mul (include "sluice.bytes" $nats.memory) 8) 10 }}"}
          resources:
            requests: {memory: {{ $nats.memory }}, cpu: {{ quote $nats.cpu }}}
            limits: {memory: {{ $nats.memory }}}
          {{- /* It passes once the node has caught up on every stream, so an upgrade never takes two copies away. */}}
          startupProbe:
            httpGet: {port: monitor, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 900
          livenessProbe:
            httpGet: {port: monitor, path: "/healthz?js-enabled-only=true"}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {port: monitor, path: "/healthz?js-server-only=true"}
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
            {{- if $nats.tlsSecret }}
            - {name: tls, mountPath: /etc/nats-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- with $nats.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
{{ include "sluice.disruptionBudget" $it }}
---
apiVersion: v1
kind: Service
{{ include "sluice.metadata" $it }}
spec:
  selector:
    {{- include "sluice.selector" $it | nindent 4 }}
  ports:
    - {name: client, port: 4222, targetPort: client}
---
apiVersion: v1
kind: Service
{{ include "sluice.metadata" (dict "root" . "name" (printf "%s-nodes" $name) "component" "nats") }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "sluice.selector" $it | nindent 4 }}
  ports:
    - {name: cluster, port: 6222, targetPort: cluster}
{{- end }}
