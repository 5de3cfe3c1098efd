# Prometheus alert rules. They assume that the job `evenkeel` scrapes /metrics on each admin port.
# None rests on a series for each worker, as the cap on series may leave those out.
groups:
  - name: evenkeel-host
    rules:
      - alert: EvenkeelDown
        expr: up{job="evenkeel"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape the host. If it is a gateway, its workers may be cut off.
      - alert: EvenkeelUpstreamUnavailable
        expr: rate(evenkeel_gateway_refused_total{code="unavailable"}[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The gateway is refusing calls as unavailable. Check its upstream.
      - alert: EvenkeelNotReady
        expr: evenkeel_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The host is not ready. Its /readyz gives the reason.
      # An address that keeps being let back and ejected again is caught too.
      - alert: EvenkeelUpstreamUnhealthy
        expr: avg_over_time(evenkeel_gateway_upstream_state{state="healthy"}[5m]) < 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Upstream {{ $labels.address }} is ejected or unreachable. The dashboard and the log say why.
      - alert: EvenkeelCertificateExpiring
        expr: evenkeel_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.role }} certificate has under a week left. Replace its files, and the host reloads them.
      # A counter that first appears with a value has no increase, hence the second line.
      - alert: EvenkeelDamagedRows
        expr: |
          increase(evenkeel_damaged_rows_total[1h]) > 0
          or (evenkeel_damaged_rows_total > 0 unless evenkeel_damaged_rows_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: Damaged rows of the {{ $labels.store }} store were set aside. See the log, and check the disk.
  - name: evenkeel-traffic
    rules:
      # Codes such as NOT_FOUND and ALREADY_EXISTS are ordinary answers, and CANCELLED is how a worker ends a poll.
      - alert: EvenkeelCallsFailing
        expr: |
          sum without (method, code) (rate(evenkeel_rpc_calls_total{
            code=~"UNAVAILABLE|INTERNAL|UNKNOWN|DATA_LOSS|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED"
          }[5m]))
          / sum without (method, code) (rate(evenkeel_rpc_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5 % of the calls for namespace {{ $labels.namespace }} fail. The dashboard shows methods and codes.
      - alert: EvenkeelCallsSlow
        expr: |
          histogram_quantile(0.95,
            sum without (method, long_poll) (rate(evenkeel_rpc_duration_seconds_bucket{long_poll="false"}[5m]))
          ) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5 % of the calls for namespace {{ $labels.namespace }} take over a second. The dashboard shows which.
      - alert: EvenkeelTasksWaitLong
        expr: rate(evenkeel_fleet_wait_seconds_total[5m]) / rate(evenkeel_fleet_timed_tasks_total[5m]) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Tasks on {{ $labels.queue }} wait over 30 s on average. See its workers in `evenkeel fleet`.
      # A fleet in which no task succeeds has another trouble, which is not one worker's.
      - alert: EvenkeelWorkerFailing
        expr: >-
          (increase(evenkeel_tasks_failed_total[10m]) >= 10 unless increase(evenkeel_tasks_completed_total[10m]) > 0)
          and on (namespace, queue, deployment) increase(evenkeel_tasks_completed_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.identity }} fails every task on {{ $labels.queue }}, and others do not. Mend it, or drain it.
      - alert: EvenkeelBacklogOld
        expr: evenkeel_backlog_age_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tasks on {{ $labels.queue }} wait over five minutes. Check its workers and rate limits.
  - name: evenkeel-policies
    rules:
      - alert: EvenkeelPolicyFallingBack
        expr: rate(evenkeel_policy_fallbacks_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.hook }} policy keeps faulting. See its last fault, and roll back.
      - alert: EvenkeelPolicyWithdrawn
        expr: time() - (evenkeel_policy_last_withdrawal_timestamp_seconds > 0) < 1800
        labels: {severity: warning}
        annotations:
          summary: The host withdrew a {{ $labels.hook }} version. The history says why.
      - alert: EvenkeelPoliciesPaused
        expr: evenkeel_policy_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Policies have been paused for an hour. Resume them when it is safe.
      # For hosts that follow one file, scraped as one job.
      - alert: EvenkeelNotFollowing
        expr: evenkeel_follow_in_sync == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The host cannot do as its followed file says. `evenkeel policy status` says why.
      - alert: EvenkeelHostsDisagree
        expr: count by (job, hook) (count by (job, hook, digest) (evenkeel_policy_active)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Hosts run different {{ $labels.hook }} policies. Compare their histories.
      - alert: EvenkeelPolicyOverridden
        expr: rate(evenkeel_poller_guard_overrides_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The guard keeps overriding the policy on {{ $labels.queue }}. See `evenkeel policy explain`.
      # On a quiet queue, a policy that only adds pollers can stay within the guard.
      - alert: EvenkeelFleetOverPolling
        expr: |
          evenkeel_fleet_target > 50 * evenkeel_fleet_workers
          and evenkeel_fleet_open_polls > 10 * rate(evenkeel_fleet_tasks_total[5m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers on {{ $labels.queue }} keep far more polls open than they get tasks. See `evenkeel policy explain`.
      # The margin keeps small, idle fleets quiet. A sticky pool's size follows its own worker's cache.
      - alert: EvenkeelFleetSkewed
        expr: evenkeel_fleet_highest_target{pool!="sticky"} > 4 * evenkeel_fleet_lowest_target + 4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers on {{ $labels.queue }} have very unequal targets. See `evenkeel fleet`.
      - alert: EvenkeelFleetViewFull
        expr: rate(evenkeel_fleet_overflows_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some workers are past the limits of the fleet view, and are not levelled.
  - name: evenkeel-replication
    rules:
      - alert: EvenkeelStreamDown
        expr: evenkeel_replication_connected == 0 or evenkeel_sender_connected == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Stream {{ $labels.stream }} is disconnected. The dashboard shows its last error.
      # An isolated lane lags by design.
      - alert: EvenkeelSharedLaneLagging
        expr: evenkeel_replication_lane_lag_seconds{lane="high"} > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Live traffic on stream {{ $labels.stream }} is over a minute behind. See what holds its ack.
      - alert: EvenkeelApplyOutage
        expr: evenkeel_replication_outage == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Most replication tasks fail to apply. Check what they are applied to.
      - alert: EvenkeelDeadLetters
        expr: increase(evenkeel_replication_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} set tasks aside. Retry or purge them.
      - alert: EvenkeelDeadLettersWaiting
        expr: evenkeel_dead_letters > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tasks are in the dead-letter queue. See `evenkeel dlq list`, then retry or purge them.
      - alert: EvenkeelRelayStreamsDown
        expr: evenkeel_relay_streams{state!="flowing"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Relayed streams are in the state {{ $labels.state }}. See `evenkeel replication status`.
      - alert: EvenkeelRelayBufferFull
        expr: avg_over_time(evenkeel_relay_buffer_full[5m]) > 0.5
        labels: {severity: warning}
        annotations:
          summary: The relay's buffer is full, so quiet tenants wait behind the flood. Raise `relay.max_buffer_bytes`.
      # A throttled namespace lags by design.
      - alert: EvenkeelRelayLagging
        expr: evenkeel_relay_lag_seconds{priority="high"} > 60 unless ignoring (priority) evenkeel_relay_throttled
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Namespace {{ $labels.namespace }} is over a minute behind, and is not throttled.
  - name: evenkeel-admission
    rules:
      - alert: EvenkeelMostCallsRefused
        expr: >-
          sum without (outcome) (rate(evenkeel_admission_calls_total{outcome="refused"}[5m]))
          > sum without (outcome) (rate(evenkeel_admission_calls_total{outcome="admitted"}[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The admission policy refuses most calls. See `evenkeel tenants`, and roll it back if that is wrong.
  - name: evenkeel-group
    rules:
      - alert: EvenkeelGroupStoreAway
        expr: evenkeel_group_store_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The group's store is away, so limits are not exact and changes reach one member. See `evenkeel fleet`.
      - alert: EvenkeelGroupOutOfSync
        expr: evenkeel_group_in_sync == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A member does not have the group's policies or drains. See `evenkeel policy status`.
