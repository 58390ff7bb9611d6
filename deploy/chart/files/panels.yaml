# The Grafana dashboard's panels, three to a row. Each series is a legend and a query.
# In a query, JOB selects Berth's replicas and LEADER leaves out the standbys.
panels:
  - title: GPUs
    series:
      all: max(berth_gpus{JOB} LEADER)
      idle: max(berth_idle_gpus{JOB} LEADER)
      stranded: max(berth_stranded_gpus{JOB} LEADER)
      held by broken gangs: max(berth_broken_gang_gpus{JOB} LEADER)
  - title: Waiting pods
    series:
      "{{queue}}": max by (queue) (scheduler_pending_pods{JOB} LEADER)
  - title: Gangs
    series:
      waiting: max(berth_waiting_gangs{JOB} LEADER)
      broken: max(berth_broken_gangs{JOB} LEADER)
  - title: GPUs asked for, by queue
    series:
      "{{queue}}": max by (queue) (berth_queue_waiting_gpus{JOB} LEADER) > 0
  - title: Oldest wait, by queue
    unit: s
    series:
      "{{queue}}": max by (queue) (berth_queue_oldest_wait_seconds{JOB} LEADER) > 0
  - title: Pods evicted in the last hour, by queue and cause
    series:
      "{{queue}} {{cause}}": sum by (queue, cause) (increase(berth_evicted_pods_total{JOB}[1h])) > 0
  - title: Use of each queue's guarantee
    unit: percentunit
    series:
      "{{queue}} {{resource}}": max by (queue, resource) (berth_queue_usage{JOB} / (berth_queue_guaranteed{JOB} > 0) LEADER)
  - title: Use of each queue's max
    unit: percentunit
    series:
      "{{queue}} {{resource}}": max by (queue, resource) (berth_queue_usage{JOB} / (berth_queue_max{JOB} > 0) LEADER)
  - title: Reservations and backfill
    series:
      pods with room reserved: max(berth_reserved_pods{JOB} LEADER)
      pods backfilled in the last hour: sum(increase(berth_backfilled_pods_total{JOB}[1h]))
  - title: Attempts to schedule
    unit: ops
    series:
      "{{result}}": sum by (result) (rate(scheduler_schedule_attempts_total{JOB}[5m]))
  - title: Time until a pod is bound
    unit: s
    series:
      median: histogram_quantile(0.5, sum by (le) (rate(scheduler_pod_scheduling_sli_duration_seconds_bucket{JOB}[5m])))
      99th percentile: histogram_quantile(0.99, sum by (le) (rate(scheduler_pod_scheduling_sli_duration_seconds_bucket{JOB}[5m])))
  - title: Memory
    unit: bytes
    series:
      "{{instance}}": process_resident_memory_bytes{JOB}
