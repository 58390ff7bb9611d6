# Three servers, each with a partition of half a GPU. A GPU that has lent a half cannot be taken whole.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu-half}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            selectors:
              - cel: {expression: 'device.attributes["gpu.example.com"].profile == "half"'}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  replicas: 3
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu-half}]
      containers:
        - name: main
          image: server
          resources:
            requests: {cpu: 2, memory: 8Gi}
            claims: [{name: gpu}]
