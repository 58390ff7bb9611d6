image:
  # Build the Dockerfile, and push it where your nodes can pull it.
  repository: berth
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# The pods to schedule. With default-scheduler among them, Berth shares kube-scheduler's lease and replaces it.
# Leave this empty if `config` has several profiles.
schedulerNames: [berth]

# Set to gpu to pack GPUs, backfill and move pods. Put the flags for single parts in extraArgs.
preset: ""

# Fields of a KubeSchedulerConfiguration, such as profiles or extenders.
config: {}

# The content of YuniKorn's queues.yaml. Edits apply without a restart.
queues: {}
# Or NAMESPACE/NAME of a ConfigMap that has it.
queuesConfigMap: ""

# Other schedulers' and operators' formats. Each switch grants the rights, and sets the flag if there is one.
formats:
  # Volcano's PodGroups and HyperNodes. The next two imply it.
  volcano: false
  # Its Queues as the quota queues.
  volcanoQueues: false
  # Admit its groups in vc-scheduler's place. Serving the name volcano implies it.
  volcanoStatus: false
  # For a profile in `config` that enables CapacityScheduling.
  elasticQuota: false
  # The Workloads and PodGroups of scheduling.k8s.io.
  upstreamGangs: false
  # Gangs of the pods of JobSets, LeaderWorkerSets, Ray, Kubeflow and annotated Jobs.
  inferGangs: false

# Lets Berth create pods, to show an autoscaler the members that a task group lacks.
pausePods: true

# Asks Cluster Autoscaler for all of a waiting gang's nodes at once. Lets Berth annotate pods.
provisioningRequests: false

extraArgs: []

# These two need the Prometheus Operator. Its Prometheus may select them by their labels.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
  # The names of alerts to leave out.
  disabled: []

# A ConfigMap for Grafana's sidecar.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

resources:
  requests: {cpu: "1", memory: 512Mi}
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
