# Set either `upstream` or `relay.from`. A key that ends in "secret" names a Secret in the release's namespace.

# Temporal's frontend as HOST:PORT, or several with commas. A headless Service lets a gateway see each frontend.
upstream: ""

relay:
  # The source cluster's frontend, as HOST:PORT. Install one release for each source and target.
  from: ""
  # Whoever can connect can read the source's replication. Set this, or `tls.listener.allowedSubjects`.
  allowAnyClient: false
  # Its key `token` is sent to the source. That turns TLS on, unless `tls.upstream.enabled` is false.
  tokenSecret: ""

# The default is two gateways, or one relay.
replicas: null

image:
  # No image is published. Build the Dockerfile, and push the result where your cluster can pull it.
  repository: evenkeel
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The Service for workers, or for a relay's target. The admin port has its own, which stays inside the cluster.
service:
  type: ClusterIP
  port: 7233
  annotations: {}

# A gateway's drain. Both count from SIGTERM. The pod's grace period is 10 s longer than the timeout.
drain:
  # A pod takes new connections for this long, while the nodes learn that it is leaving.
  delaySeconds: 5
  timeoutSeconds: 20

# Tokens are read at the start, so restart the pods after a change.
tokens:
  # Its key `token` is the admin token. With none, each pod makes its own, which `kubectl exec` can use.
  adminSecret: ""
  # Each is like {name: deploys, secret: evenkeel-deploys, access: read-write}, and its Secret has the key `token`.
  named: []

# A `secret` has the keys tls.crt and tls.key, and a CA's has ca.crt. Renewed certificates need no restart.
tls:
  # This is towards workers, or a relay's target.
  listener:
    secret: ""
    clientCaSecret: ""
    allowedSubjects: []
  # This is towards Temporal. Any of its keys turns it on.
  upstream:
    enabled: null
    caSecret: ""
    secret: ""
    serverName: ""
  # Without this, tokens cross the cluster's network in the clear.
  admin:
    secret: ""

# The file that every pod follows. A change to it needs no restart. Set one of the two.
policies:
  # The file's text, as from `--set-file policies.file=policies.toml`.
  file: ""
  # A ConfigMap of your own with the key policies.toml, and any components that the file names.
  configMap: ""

# Gateways that share a Valkey or Redis act as one. The chart does not install the store.
group:
  # redis://HOST:PORT, or rediss://HOST:PORT for TLS.
  url: ""
  name: evenkeel
  # Its key is `password`.
  passwordSecret: ""
  caSecret: ""

traces:
  # A collector that takes OTLP over HTTP, such as http://collector:4318.
  endpoint: ""
  sampleRatio: null

# These two need the Prometheus Operator. Give them the labels by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
  # With `tls.admin`, this tells Prometheus how to check the certificate.
  tlsConfig: {}
alerts:
  enabled: false
  labels: {}

# Any other key of docs/configuration.md, such as {fleet: {namespaces: ["staging-*"]}}.
settings:
  log:
    format: json

# There is no memory limit, as a gateway may buffer 512 MiB, and the compile of an upload may take 2 GiB.
resources:
  requests:
    cpu: 100m
    memory: 128Mi

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# These are for files that `settings` names, such as trusted keys, and for a registry's credentials.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
