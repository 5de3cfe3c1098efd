# Prometheus alert rules. They assume that the job `evenkeel` scrapes /metrics on each admin port.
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
          summary: The host cannot do as its followed file says. Its log says why.
      - alert: EvenkeelHostsDisagree
        expr: count by (job, hook) (count by (job, hook, digest) (evenkeel_policy_active)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Hosts run different {{ $labels.hook }} policies. Compare their histories.
      # The margin keeps small, idle fleets quiet.
      - alert: EvenkeelFleetSkewed
        expr: |
          max without (identity, worker) (evenkeel_poller_target)
          > 4 * min without (identity, worker) (evenkeel_poller_target) + 4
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
