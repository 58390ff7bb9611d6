# For `berth simulate`: a node with two shared GPUs, and one with two that can be halved, as a driver publishes
# them. `berth sandbox --gpus shared,partitioned` makes such nodes itself.
apiVersion: v1
kind: List
items:
  - apiVersion: resource.k8s.io/v1
    kind: DeviceClass
    metadata: {name: gpu.example.com}
    spec:
      selectors: [{cel: {expression: device.driver == "gpu.example.com"}}]
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1}
    status: &status
      capacity: {cpu: 32, memory: 256Gi, pods: 110}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: gpu-1}
    spec:
      driver: gpu.example.com
      nodeName: gpu-1
      pool: {name: gpu-1, generation: 1, resourceSliceCount: 1}
      devices:
        - &shared
          name: gpu-0
          allowMultipleAllocations: true
          attributes: {profile: {string: shared}}
          capacity:
            memory:
              value: 80Gi
              requestPolicy: {default: 80Gi, validRange: {min: 1Gi, step: 1Gi}}
        - {<<: *shared, name: gpu-1}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-2}
    status: *status
  # From Kubernetes 1.35 the counters have a slice of their own. Berth reads either shape.
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: gpu-2}
    spec:
      driver: gpu.example.com
      nodeName: gpu-2
      pool: {name: gpu-2, generation: 1, resourceSliceCount: 1}
      sharedCounters:
        - {name: gpu-0, counters: &all {memory: {value: 80Gi}}}
        - {name: gpu-1, counters: *all}
      devices:
        - name: gpu-0
          attributes: &whole {profile: {string: whole}}
          consumesCounters: [{counterSet: gpu-0, counters: *all}]
        - &first
          name: gpu-0-half-0
          attributes: &half {profile: {string: half}}
          consumesCounters: [{counterSet: gpu-0, counters: &some {memory: {value: 40Gi}}}]
        - {<<: *first, name: gpu-0-half-1}
        - name: gpu-1
          attributes: *whole
          consumesCounters: [{counterSet: gpu-1, counters: *all}]
        - &second
          name: gpu-1-half-0
          attributes: *half
          consumesCounters: [{counterSet: gpu-1, counters: *some}]
        - {<<: *second, name: gpu-1-half-1}
