# Vision would take any model, and has work for the whole fleet.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: vision
  annotations: {berth/runs-for: 2h}
spec:
  parallelism: 32
  completions: 80
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: sweep, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}
---
# An hour in, language starts a gang of twelve H100s: four more than its guarantee.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: pretrain, namespace: language}
spec: {minMember: 3}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: language
  annotations: {berth/arrives-after: 1h, berth/runs-for: 10h}
spec:
  parallelism: 3
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    metadata: {labels: {scheduling.x-k8s.io/pod-group: pretrain}}
    spec:
      restartPolicy: Never
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100}
      containers:
        - {name: main, image: pretrain, resources: {limits: {cpu: 8, nvidia.com/gpu: 4}}}
---
# Serving then needs its four H100s for two hours.
apiVersion: batch/v1
kind: Job
metadata:
  name: peak
  namespace: serving
  annotations: {berth/arrives-after: 3h, berth/runs-for: 2h}
spec:
  parallelism: 4
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100}
      containers:
        - {name: main, image: peak, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}
---
# Language's experiments compete with vision's for the A100s beyond the guarantees.
apiVersion: batch/v1
kind: Job
metadata:
  name: ablate
  namespace: language
  annotations: {berth/arrives-after: 3h30m, berth/runs-for: 1h}
spec:
  parallelism: 16
  completions: 32
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: ablate, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}
