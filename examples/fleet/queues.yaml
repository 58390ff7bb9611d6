# Three teams on 16 A100s and 16 H100s. docs/queues.md goes through what happens to the work in cluster/.
partitions:
  - name: default
    placementrules:
      - {name: tag, value: namespace}
    queues:
      - name: root
        submitacl: "*"
        properties: {berth.fairshare.halflife: 168h}
        queues:
          - name: language
            properties: {berth.weight: 2}
            resources:
              guaranteed: {nvidia.com/gpu@nvidia.com/gpu.product=NVIDIA-H100: 8}
          - name: vision
            resources:
              guaranteed: {nvidia.com/gpu@nvidia.com/gpu.product=NVIDIA-A100: 8}
              max: {nvidia.com/gpu@nvidia.com/gpu.product=NVIDIA-H100: 4}
          - name: serving
            resources:
              guaranteed: {nvidia.com/gpu@nvidia.com/gpu.product=NVIDIA-H100: 4}
              max: {nvidia.com/gpu: 4}
