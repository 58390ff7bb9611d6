# Five notebooks, each with 24Gi of a GPU's 80Gi. Three fit on one GPU.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu-share}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            selectors: [{cel: {expression: device.allowMultipleAllocations}}]
            capacity:
              requests: {memory: 24Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: notebook}
spec:
  replicas: 5
  selector:
    matchLabels: {app: notebook}
  template:
    metadata:
      labels: {app: notebook}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu-share}]
      containers:
        - name: main
          image: notebook
          resources:
            requests: {cpu: 2, memory: 8Gi}
            claims: [{name: gpu}]
