apiVersion: v1
kind: Namespace
metadata: {name: research}
---
# A gang: its four workers start together, or not at all.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: train, namespace: research}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: research}
spec:
  parallelism: 4
  # An eviction is no failure of the Job's own, and so does not count against its backoffLimit.
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    metadata: {labels: {scheduling.x-k8s.io/pod-group: train}}
    spec:
      restartPolicy: Never
      tolerations: [{key: example.com/gpu, operator: Exists}]
      containers:
        - {name: worker, image: train, resources: {limits: {cpu: 8, memory: 64Gi, example.com/gpu: 2}}}
---
# A GPU is free for it, but the gang has used up the team's quota.
apiVersion: v1
kind: Pod
metadata: {name: notebook, namespace: research}
spec:
  tolerations: [{key: example.com/gpu, operator: Exists}]
  containers:
    - {name: notebook, image: notebook, resources: {limits: {cpu: 2, memory: 16Gi, example.com/gpu: 1}}}
