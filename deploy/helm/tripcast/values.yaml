# See docs/deployment.md. The empty strings before `config`, and both images, are required.

# Kafka bootstrap servers: HOST:PORT, or a comma-separated list.
broker: ""
# An s3://, gs:// or az:// URL, or a path under /shared, where sharedClaim is mounted.
models: ""
# The training data and the archive, in the same form. Only the nightly job uses it.
data: ""
# An existing Secret whose key `token` holds http.token.
tokenSecret: ""

# The text of a settings file: `--set-file config=tripcast.toml`. The chart's variables override its broker, models,
# data, state, worker.log_format, and http.host, port and advertise. It is stored in a ConfigMap, so secrets are refused.
config: ""
# json or text.
logFormat: json
# An existing ReadWriteMany claim, mounted at /shared. Workers mount it read-only.
sharedClaim: null
imagePullSecrets: []

# These four are added to the workers and to the nightly job, for credentials and certificates.
env: []
envFrom: []
volumes: []
volumeMounts: []

worker:
  # The Dockerfile's `worker` target, with a tag or digest.
  image: ""
  # Replicas beyond topics.partitions only forward HTTP requests.
  replicas: 2
  stateSize: 10Gi
  # Unset: the cluster's default.
  stateStorageClass: null
  # A worker uses one core. For memory, see "Sizing and scaling" in docs/operations.md.
  resources:
    requests: { cpu: "1", memory: 2Gi }
  # For cloud credentials, such as eks.amazonaws.com/role-arn. Workers only read `models`.
  serviceAccountAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []

nightly:
  # If false, `data` and `nightly.image` are not required.
  enabled: true
  # The Dockerfile's `trainer` target, with a tag or digest.
  image: ""
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  # Retries after a crash or an out-of-memory kill.
  retries: 3
  # A run that exceeds this, over all its retries, is stopped, so that it cannot block the next one.
  deadlineSeconds: 43200
  # `retrain --jobs`. Match it to the CPU request; unset, it is the number of available cores.
  jobs: 2
  # `retrain --work-dir`, in the same form as `models`, so that a retry can resume. Unset: `.work` inside `data`.
  workDirectory: null
  resources:
    requests: { cpu: "2", memory: 12Gi }
  # The job reads and writes `models` and `data`.
  serviceAccountAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []

# Scrapes each worker as job="tripcast". Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
