# Prometheus rules. docs/operations.md says what to do about each alert. The chart puts in its own job's name.
# A standby schedules nothing, so its gauges are left out with `unless … == 0`.
groups:
  - name: berth
    rules:
      - alert: BerthDown
        expr: absent(up{job="berth"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No replica of Berth can be scraped.}
      - alert: BerthHasNoLeader
        expr: max(leader_election_master_status{job="berth"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No replica of Berth holds the lease.}
      - alert: BerthSchedulingErrors
        expr: sum by (profile) (rate(scheduler_schedule_attempts_total{job="berth", result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Pods of {{ $labels.profile }} keep failing to be placed or bound."}
      - alert: BerthFallingBehind
        expr: >-
          max(scheduler_pending_pods{job="berth", queue="active"}
          unless on (instance) leader_election_master_status{job="berth"} == 0) > 100
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} pods are waiting for their turn to be tried."}
      - alert: BerthMissedWakeUp
        expr: sum(increase(berth_sweep_rescued_pods_total{job="berth"}[1h])) > 0
        labels: {severity: info}
        annotations: {summary: A pod waited when it could have run.}
      - alert: BerthGangBroken
        expr: >-
          max(berth_broken_gangs{job="berth"}
          unless on (instance) leader_election_master_status{job="berth"} == 0) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Gangs that run below their minimum: {{ $value }}."}
      - alert: BerthGpusStranded
        expr: >-
          max(berth_stranded_gpus{job="berth"} / berth_gpus{job="berth"}
          unless on (instance) leader_election_master_status{job="berth"} == 0) > 0.1
        for: 1h
        labels: {severity: info}
        annotations: {summary: "{{ $value | humanizePercentage }} of the GPUs are idle where no usual pod fits."}
      - alert: BerthManyEvictions
        expr: sum by (queue, cause) (increase(berth_evicted_pods_total{job="berth"}[1h])) > 100
        labels: {severity: warning}
        annotations: {summary: "Over 100 pods were evicted in an hour, with the cause {{ $labels.cause }}."}
      - alert: BerthQueueConfigurationRefused
        expr: max(berth_queue_configuration_refused{job="berth"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: The latest queue configuration is not the one in force.}
      - alert: BerthQueueHistoryUnsaved
        expr: max(berth_queue_history_unsaved{job="berth"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: The queues' history cannot be stored.}
      - alert: BerthQueueOverMax
        expr: max by (queue) (berth_queue_over_max{job="berth"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The queue {{ $labels.queue }} uses more than its max."}
      - alert: BerthQueueWaitsLong
        expr: >-
          max by (queue) (berth_queue_oldest_wait_seconds{job="berth"}
          unless on (instance) leader_election_master_status{job="berth"} == 0) > 6 * 3600
        labels: {severity: info}
        annotations: {summary: "A pod in the queue {{ $labels.queue }} has waited over 6 hours."}
