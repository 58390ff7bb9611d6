# Six web servers, spread evenly over the zones.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 6
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: web}}
      containers:
        - {name: web, image: web, resources: {requests: {cpu: 1, memory: 2Gi}}}
---
# Four database replicas that each want a node of their own. Only three nodes will have them.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 4
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}
      containers:
        - {name: db, image: db, resources: {requests: {cpu: 2, memory: 8Gi}}}
---
# A notebook that is already running, and holds one GPU.
apiVersion: v1
kind: Pod
metadata: {name: notebook}
spec:
  nodeName: gpu-1
  containers:
    - {name: notebook, image: notebook, resources: {limits: {example.com/gpu: 1}}}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
---
# Three urgent workers of two GPUs each. The second preempts the notebook, and the third must wait.
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 3
  template:
    spec:
      priorityClassName: urgent
      restartPolicy: Never
      tolerations: [{key: example.com/gpu, operator: Exists}]
      containers:
        - {name: train, image: train, resources: {limits: {cpu: 8, example.com/gpu: 2}}}
