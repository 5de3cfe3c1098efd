# For `promtool test rules`. Each alert is checked once while quiet and once while firing.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="evenkeel"}', values: 1x4 0x30}
      - {series: 'up{job="other"}', values: 0x35}
    alert_rule_test:
      - {alertname: EvenkeelDown, eval_time: 6m}
      - alertname: EvenkeelDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: evenkeel}
            exp_annotations:
              summary: Prometheus cannot scrape the host. If it is a gateway, its workers may be cut off.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_gateway_refused_total{code="unavailable"}', values: 0x4 10+10x30}
      - {series: 'evenkeel_gateway_refused_total{code="permission_denied"}', values: 0+10x35}
    alert_rule_test:
      - {alertname: EvenkeelUpstreamUnavailable, eval_time: 8m}
      - alertname: EvenkeelUpstreamUnavailable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, code: unavailable}
            exp_annotations:
              summary: The gateway is refusing calls as unavailable. Check its upstream.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_backlog_age_seconds{queue="orders"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: EvenkeelBacklogOld, eval_time: 9m}
      - alertname: EvenkeelBacklogOld
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations:
              summary: Tasks on orders wait over five minutes. Check its workers and rate limits.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_policy_fallbacks_total{hook="poller"}', values: 0+5x30}
      - {series: 'evenkeel_policy_fallbacks_total{hook="throttle"}', values: 0x4 1x30}
    alert_rule_test:
      - {alertname: EvenkeelPolicyFallingBack, eval_time: 4m}
      - alertname: EvenkeelPolicyFallingBack
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, hook: poller}
            exp_annotations:
              summary: The poller policy keeps faulting. See its last fault, and roll back.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_policy_last_withdrawal_timestamp_seconds{hook="poller"}', values: 0x4 300x60}
      - {series: 'evenkeel_policy_last_withdrawal_timestamp_seconds{hook="throttle"}', values: 0x65}
    alert_rule_test:
      - {alertname: EvenkeelPolicyWithdrawn, eval_time: 40m}
      - alertname: EvenkeelPolicyWithdrawn
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, hook: poller}
            exp_annotations:
              summary: The host withdrew a poller version. The history says why.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_follow_in_sync', values: 0x30}
    alert_rule_test:
      - {alertname: EvenkeelNotFollowing, eval_time: 10m}
      - alertname: EvenkeelNotFollowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The host cannot do as its followed file says. Its log says why.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_policy_paused', values: 1x70}
    alert_rule_test:
      - {alertname: EvenkeelPoliciesPaused, eval_time: 50m}
      - alertname: EvenkeelPoliciesPaused
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Policies have been paused for an hour. Resume them when it is safe.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_policy_active{instance="a", hook="poller", digest="x"}', values: 1x30}
      - {series: 'evenkeel_policy_active{instance="b", hook="poller", digest="y"}', values: 1x30}
      - {series: 'evenkeel_policy_active{instance="a", hook="throttle", digest="z"}', values: 1x30}
      - {series: 'evenkeel_policy_active{instance="b", hook="throttle", digest="z"}', values: 2x30}
    alert_rule_test:
      - {alertname: EvenkeelHostsDisagree, eval_time: 10m}
      - alertname: EvenkeelHostsDisagree
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, hook: poller}
            exp_annotations:
              summary: Hosts run different poller policies. Compare their histories.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_poller_target{queue="orders", worker="a"}', values: 36x30}
      - {series: 'evenkeel_poller_target{queue="orders", worker="b"}', values: 2x30}
      - {series: 'evenkeel_poller_target{queue="idle", worker="a"}', values: 5x30}
      - {series: 'evenkeel_poller_target{queue="idle", worker="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: EvenkeelFleetSkewed, eval_time: 10m}
      - alertname: EvenkeelFleetSkewed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations:
              summary: Workers on orders have very unequal targets. See `evenkeel fleet`.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_fleet_overflows_total', values: 0+5x30}
    alert_rule_test:
      - {alertname: EvenkeelFleetViewFull, eval_time: 5m}
      - alertname: EvenkeelFleetViewFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Some workers are past the limits of the fleet view, and are not levelled.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_replication_connected{stream="1/1>1"}', values: 1x4 0x30}
      - {series: 'evenkeel_sender_connected{stream="1>2/1"}', values: 1x35}
    alert_rule_test:
      - {alertname: EvenkeelStreamDown, eval_time: 8m}
      - alertname: EvenkeelStreamDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, stream: 1/1>1}
            exp_annotations:
              summary: Stream 1/1>1 is disconnected. The dashboard shows its last error.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_replication_lane_lag_seconds{stream="1/1>1", lane="high"}', values: 0x4 90x30}
      - {series: 'evenkeel_replication_lane_lag_seconds{stream="1/1>1", lane="isolated"}', values: 900x35}
    alert_rule_test:
      - {alertname: EvenkeelSharedLaneLagging, eval_time: 8m}
      - alertname: EvenkeelSharedLaneLagging
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, stream: 1/1>1, lane: high}
            exp_annotations:
              summary: Live traffic on stream 1/1>1 is over a minute behind. See what holds its ack.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_replication_outage', values: 0x4 1x30}
    alert_rule_test:
      - {alertname: EvenkeelApplyOutage, eval_time: 6m}
      - alertname: EvenkeelApplyOutage
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Most replication tasks fail to apply. Check what they are applied to.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_replication_dead_letters_total{stream="1/1>1"}', values: 0x4 2x30}
    alert_rule_test:
      - {alertname: EvenkeelDeadLetters, eval_time: 30m}
      - alertname: EvenkeelDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, stream: 1/1>1}
            exp_annotations:
              summary: Stream 1/1>1 set tasks aside. Retry or purge them.
