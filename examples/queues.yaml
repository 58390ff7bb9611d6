# Two teams share twelve GPUs. Each may borrow from the other, and takes its guarantee back when it needs it.
apiVersion: v1
kind: ConfigMap
metadata: {name: yunikorn-configs, namespace: yunikorn}
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules:
          - {name: tag, value: namespace, create: true}
        queues:
          - name: root
            submitacl: "*"
            queues:
              - name: research
                resources:
                  guaranteed: {example.com/gpu: 8}
                  max: {example.com/gpu: 8}
              - name: shop
                resources:
                  guaranteed: {example.com/gpu: 4}
                  max: {example.com/gpu: 10}
