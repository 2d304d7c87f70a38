image:
  # Where you pushed the image.
  repository: matlane
  # By default the chart's appVersion, followed by -cuda if gpu.enabled.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Unused if autoscaling.enabled.
replicas: 2

# The server takes a thread for each CPU of the limit, and half of the memory limit as its budget.
resources:
  limits:
    cpu: 2
    memory: 4Gi

gpu:
  # Gives each replica one GPU.
  enabled: false
  resource: nvidia.com/gpu

tls:
  # A Secret with tls.crt and tls.key.
  secretName: ""
  # A Secret with ca.crt. Every client then needs a certificate from that CA.
  clientCaSecretName: ""

tokens:
  # A Secret with tokens.json, the server's token file. Clients send tokens only over TLS, unless
  # they have MATLANE_ALLOW_PLAINTEXT_TOKEN=1.
  secretName: ""

preload:
  # A volume source with tensor files, as {persistentVolumeClaim: {claimName: x, readOnly: true}}.
  volume: {}
  # The folder within it.
  folder: ""

# How long a replica may take to check its device and load those files.
startupSeconds: 300

shutdown:
  # Serving goes on for this long while not ready. It should cover the cluster's DNS cache.
  graceSeconds: 30
  # Calls under way then have this long.
  drainSeconds: 30

# More flags for the server, as --max-message-size=64MiB.
extraArgs: []

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs Prometheus, and prometheus-adapter with deploy/prometheus/adapter-values.yaml.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # The mean time that a call should wait for the device.
  queueMilliseconds: 50

# Both need the Prometheus Operator. The labels are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# By default a new CPU replica starts before an old one stops, and a GPU replica after, since there
# may be no spare GPU.
strategy: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
runtimeClassName: ""
