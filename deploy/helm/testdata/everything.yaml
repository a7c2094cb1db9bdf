# Every kind of pool and object, for the API server to validate. No process is started from these.
image: {repository: registry.example/sluice, tag: "1", cudaTag: 1-cuda}
imagePullSecrets: [{name: registry}]
defaultModel: stages
models:
  stages:
    source: org/model:Q4_K_M
    name: org/model $(SLUICE_TOKEN)
    ability: see
    settings: {kv-type: q8_0, context: 1048576}
    pools:
      prefill: {stages: [prefill, encode], gpu: true, runtimeClassName: nvidia, surge: false, volume: {type: emptyDir}}
      decode: {stages: [decode], memory: 1.5Ti, cpu: 12, limitCPU: false, volume: {type: shared}, maxUnavailable: 10%}
      text: {stages: [postprocess], cpu: 0.5, autoscaling: {enabled: false}, volume: {type: shared, existingClaim: models}}
  fixed:
    source: org/large
    pools:
      main: {parts: 3, volume: {storageClass: fast}, autoscaling: {minReplicas: 1}}
  auto:
    source: org/large
    pools:
      kept: {parts: 4, layers: auto, autoscaling: {maxReplicas: 1}}
      lent: {parts: 2, layers: auto, replicas: 2, volume: {type: emptyDir}, autoscaling: {enabled: false}}
  vectors: {source: org/embedder, ability: embed}
worker:
  autoscaling: {enabled: true}
  podLabels: {team: search}
  podAnnotations: {note: kept}
  nodeSelector: {disk: nvme}
  tolerations: [{key: spot, operator: Exists}]
  env: [{name: HF_ENDPOINT, value: "https://mirror.example"}]
orchestrator:
  service: {type: LoadBalancer, port: 80, annotations: {note: kept}}
  settings: {allow-origin: ["https://a.example", "https://b.example"]}
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}]
nats: {replicas: 5, tlsSecret: nats-tls}
secrets: {existingSecret: mine, huggingFace: hub}
networkPolicy:
  httpFrom: [{namespaceSelector: {matchLabels: {team: search}}}]
  natsFrom: [{podSelector: {matchLabels: {role: submitter}}}]
monitoring: {podMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
keda: {prometheusURL: "https://prometheus.example", authentication: prometheus}
