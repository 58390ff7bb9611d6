# A day of batch work for the nodes in cluster/nodes.yaml.
# At night the shop borrows most of the GPUs to index its catalogue.
apiVersion: batch/v1
kind: Job
metadata:
  name: index
  namespace: shop
  annotations: {berth/runs-for: 50m}
spec:
  parallelism: 10
  completions: 130
  # An eviction is no failure of the Job's own, and so does not count against its backoffLimit.
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    spec:
      restartPolicy: Never
      tolerations: [{key: example.com/gpu, operator: Exists}]
      containers:
        - {name: index, image: index, resources: {limits: {cpu: 4, memory: 16Gi, example.com/gpu: 1}}}
---
# In the morning research takes its guarantee back for a gang.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: pretrain, namespace: research}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: research
  annotations: {berth/arrives-after: 6h15m, berth/runs-for: 5h}
spec:
  parallelism: 4
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    metadata: {labels: {scheduling.x-k8s.io/pod-group: pretrain}}
    spec:
      restartPolicy: Never
      tolerations: [{key: example.com/gpu, operator: Exists}]
      containers:
        - {name: worker, image: train, resources: {limits: {cpu: 8, memory: 64Gi, example.com/gpu: 2}}}
---
# Its experiments then queue behind the gang.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: research
  annotations: {berth/arrives-after: 9h, berth/runs-for: 1h45m}
spec:
  parallelism: 6
  completions: 40
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    spec:
      restartPolicy: Never
      tolerations: [{key: example.com/gpu, operator: Exists}]
      containers:
        - {name: trial, image: train, resources: {limits: {cpu: 6, memory: 32Gi, example.com/gpu: 1}}}
