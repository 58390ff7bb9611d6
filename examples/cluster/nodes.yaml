# Three general nodes in two zones, and three tainted nodes with four GPUs each.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: general-1
      labels: {kubernetes.io/hostname: general-1, topology.kubernetes.io/zone: east}
    status: &general
      capacity: {cpu: 8, memory: 32Gi, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: general-2
      labels: {kubernetes.io/hostname: general-2, topology.kubernetes.io/zone: east}
    status: *general
  - apiVersion: v1
    kind: Node
    metadata:
      name: general-3
      labels: {kubernetes.io/hostname: general-3, topology.kubernetes.io/zone: west}
    status: *general
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-1
      labels: {kubernetes.io/hostname: gpu-1, topology.kubernetes.io/zone: west}
    spec: &tainted
      taints: [{key: example.com/gpu, effect: NoSchedule}]
    status: &gpus
      capacity: {cpu: 32, memory: 256Gi, pods: 110, example.com/gpu: 4}
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-2
      labels: {kubernetes.io/hostname: gpu-2, topology.kubernetes.io/zone: west}
    spec: *tainted
    status: *gpus
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-3
      labels: {kubernetes.io/hostname: gpu-3, topology.kubernetes.io/zone: west}
    spec: *tainted
    status: *gpus
