apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
# Three database replicas, each on a node of its own.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  replicas: 3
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
# Six web servers, spread evenly over the zones.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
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
        - {name: web, image: web, resources: {requests: {cpu: 1200m, memory: 2Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: search, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      tolerations: [{key: example.com/gpu, operator: Exists}]
      containers:
        - {name: search, image: search, resources: {limits: {cpu: 4, memory: 16Gi, example.com/gpu: 1}}}
---
# No general node has quite this much cpu left.
apiVersion: v1
kind: Pod
metadata: {name: etl, namespace: shop}
spec:
  containers:
    - {name: etl, image: etl, resources: {requests: {cpu: 5, memory: 8Gi}}}
