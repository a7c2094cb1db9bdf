# docs/kubernetes.md has examples. An image and one model are all that must be set.

image:
  repository: "" # none is published: build deploy/Dockerfile, and push it
  tag: ""
  cudaTag: "" # of an image with the CUDA build, for the pools that have a GPU
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The models, each under a short key of lower-case letters, digits and hyphens:
#
#   chat:
#     source: ibm-granite/granite-3.1-1b-a400m-instruct # as for --model
#     name: chat        # what jobs call it, if that is not the key
#     ability: generate # or see, embed or rerank
#     settings: {}      # flags for all its pools, such as kv-type
#     pools:            # by default one, named main. Each takes any key of `worker`.
#       prefill: {stages: [prefill], replicas: 2}
#       decode: {stages: [decode, postprocess], memory: 16Gi}
models: {}
# The key of the model that gets the jobs without a name. By default it is the first in the alphabet that suits the job.
defaultModel: ""

# The defaults of every pool.
worker:
  stages: [] # by default all that the model needs
  replicas: 1 # not used with autoscaling
  # A replica of a split model has this many pods. With `fixed` they hold the layers 1/n to n/n. With `auto` they divide them
  # by their memory and speed.
  parts: 1
  layers: fixed
  # Each is a pod's request and its limit. The worker fits its memory budget and its threads to them.
  memory: 4Gi # every size is in Mi, Gi or Ti
  cpu: 4 # or as in 2.5 and 2500m
  limitCPU: true # if false, cpu is only the request and the number of threads
  gpu: false
  gpuResource: nvidia.com/gpu
  # Where models are downloaded and converted.
  volume:
    # perPod: a claim for each pod, which outlives it. shared: one ReadWriteMany claim for the pool.
    # emptyDir: the node's disk, so each new pod downloads again.
    type: perPod
    size: 50Gi
    storageClass: ""
    existingClaim: "" # with the type shared
  # An upgrade starts the new pods before it stops the old ones, and so needs room for both. It does not with perPod volumes.
  surge: true
  drainSeconds: 120 # for running jobs to finish, before they move to other workers
  maxUnavailable: 1 # pods that a drain of nodes may take at once
  autoscaling:
    enabled: false
    minReplicas: 0
    maxReplicas: 4 # must be 1 with `layers: auto`
    jobsPerReplica: 16 # waiting and running
    idleSeconds: 300 # without a job, before the last replica stops
  settings: {} # more flags of `sluice worker`, as in {max-batch: 16}
  # These are as in a pod or a container.
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  runtimeClassName: ""

orchestrator:
  replicas: 2
  memory: 1Gi # the request and the limit. A sixth of it is for the jobs that it holds.
  cpu: 0.5 # only a request, since throttling would delay its heartbeats
  coldStartSeconds: 600 # for which a direct job waits for its model's workers
  drainSeconds: 120
  maxUnavailable: 1
  service:
    type: ClusterIP
    port: 8000
    annotations: {}
  settings: {} # more flags of `sluice orchestrator`, as in {queue-limit: 4096}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: [] # by default they spread over the nodes
  priorityClassName: ""

nats:
  # With a url, the chart runs no NATS, and the other keys of nats do not apply.
  external:
    url: "" # without a login. Separate a cluster's nodes with commas.
    prefix: sluice # each pipeline on one server needs its own
    # The keys of existingSecret are `token` for token, `user` and `password` for password, `credentials` for credentials,
    # and `tls.crt` and `tls.key` for certificate.
    login: token
    existingSecret: ""
    caSecret: "" # has ca.crt, to verify the server with
  image: docker.io/library/nats:2.15.3
  replicas: 3 # 1, 3 or 5. It cannot be changed from or to 1.
  memory: 2Gi
  cpu: 1
  volume:
    size: 20Gi
    storageClass: ""
  tlsSecret: "" # has tls.crt, tls.key and ca.crt, and turns TLS on for clients and between the nodes
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

secrets:
  # Has the keys token and operator-token, and for the chart's NATS nats-pipeline-password, nats-submitter-password and
  # nats-route-password, in letters and digits. Without it, the chart makes them up at the first install.
  existingSecret: ""
  huggingFace: "" # a secret with the key token, for gated and private models

networkPolicy:
  enabled: true
  # Lists of peers, as in a NetworkPolicy's `from`.
  httpFrom: [] # by default all, since HTTP requires the token. If you set it, include Prometheus.
  natsFrom: [] # beside the release's own pods

# The first two need the Prometheus Operator.
monitoring:
  podMonitor: false
  alerts: false
  dashboard: false # a ConfigMap for Grafana's sidecar
  labels: {} # by which your Prometheus selects the first two
  dashboardLabels: {grafana_dashboard: "1"}
  scrapeSeconds: 5
  job: "" # the label `job` of the series. By default it is NAMESPACE/NAME.

# For the pools with autoscaling.
keda:
  prometheusURL: ""
  pollSeconds: 5
  authentication: "" # the name of a TriggerAuthentication for that Prometheus
  authModes: bearer

serviceAccountName: "" # its token is not mounted
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
