# sidecar: a supervisor in each pod of an agent host. daemonset: one on each node.
mode: sidecar

# What `./dev image` has built. Its /usr is what jails see.
image:
  repository: localhost/tooljail
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The supervisor's configuration (docs/configuration.md). Each entry of callers needs `read` or
# `write`. A percentage in budget.memory is of resources.limits.memory.
config:
  callers:
    - write: [/workspaces]
  budget:
    memory: 80%

# More policies, by name (docs/policies.md).
policies: {}

# For the supervisor and all its jails together.
resources:
  requests: {cpu: 500m}
  limits: {memory: 2Gi}

# How long calls may go on after the supervisor's SIGTERM, and how long the whole pod has to stop.
drainSeconds: 20
terminationGracePeriodSeconds: 90

# How often readiness is probed, and how long that may take. Liveness gets three times as long.
probeSeconds: 10

metrics:
  enabled: true
  port: 9464

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

sidecar:
  replicas: 1
  # A volume for each pod, with the receipt log and the stages. Unless it is persistent, it goes
  # with the pod.
  log:
    persistent: true
    size: 10Gi
    storageClass: "" # the cluster's default
  # The agent host, as a Kubernetes container without `name` and `securityContext`. It gets the
  # socket, and an empty /workspaces unless it mounts its own. Without `image`, it is the example.
  agentHost: {}
  user: 1000
  volumes: []
  serviceAccountName: ""
  serviceAccountToken: false # true gives it to the agent host's container alone

daemonset:
  # Each gets a claim named RELEASE-socket, through which its pods reach their node's supervisor.
  clientNamespaces: []
