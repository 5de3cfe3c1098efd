# For `promtool test rules`. Each alert is checked once while quiet and once while firing, which a test enforces.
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
              summary: The host cannot do as its followed file says. `evenkeel policy status` says why.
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
      - {series: 'evenkeel_fleet_highest_target{queue="orders"}', values: 36x30}
      - {series: 'evenkeel_fleet_lowest_target{queue="orders"}', values: 2x30}
      - {series: 'evenkeel_fleet_highest_target{queue="orders", pool="sticky"}', values: 36x30}
      - {series: 'evenkeel_fleet_lowest_target{queue="orders", pool="sticky"}', values: 2x30}
      - {series: 'evenkeel_fleet_highest_target{queue="idle"}', values: 5x30}
      - {series: 'evenkeel_fleet_lowest_target{queue="idle"}', values: 1x30}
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
  - interval: 1m
    input_series:
      - {series: 'evenkeel_ready', values: 1 0 1x3 0x10}
    alert_rule_test:
      - {alertname: EvenkeelNotReady, eval_time: 5m}
      - alertname: EvenkeelNotReady
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The host is not ready. Its /readyz gives the reason.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_gateway_upstream_state{address="a:1", state="healthy"}', values: 1x9 0 0 0 1 0 0 0 0 1 0}
      - {series: 'evenkeel_gateway_upstream_state{address="b:1", state="healthy"}', values: 1x20}
      - {series: 'evenkeel_gateway_upstream_state{address="b:1", state="ejected"}', values: 0x20}
    alert_rule_test:
      - {alertname: EvenkeelUpstreamUnhealthy, eval_time: 10m}
      - alertname: EvenkeelUpstreamUnhealthy
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, address: a:1, state: healthy}
            exp_annotations:
              summary: Upstream a:1 is ejected or unreachable. The dashboard and the log say why.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_certificate_expiry_timestamp_seconds{role="listener"}', values: 606000x40}
      - {series: 'evenkeel_certificate_expiry_timestamp_seconds{role="admin"}', values: 9000000x40}
    alert_rule_test:
      - {alertname: EvenkeelCertificateExpiring, eval_time: 19m}
      - alertname: EvenkeelCertificateExpiring
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, role: listener}
            exp_annotations:
              summary: The listener certificate has under a week left. Replace its files, and the host reloads them.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_damaged_rows_total{store="matcher"}', values: 0x69 1x70}
      - {series: 'evenkeel_damaged_rows_total{store="journal"}', values: 0x140}
    alert_rule_test:
      - {alertname: EvenkeelDamagedRows, eval_time: 135m}
      - alertname: EvenkeelDamagedRows
        eval_time: 71m
        exp_alerts:
          - exp_labels: {severity: warning, store: matcher}
            exp_annotations:
              summary: Damaged rows of the matcher store were set aside. See the log, and check the disk.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_damaged_rows_total{store="matcher"}', values: _x5 1x70}
    alert_rule_test:
      - {alertname: EvenkeelDamagedRows, eval_time: 70m}
      - alertname: EvenkeelDamagedRows
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, store: matcher}
            exp_annotations:
              summary: Damaged rows of the matcher store were set aside. See the log, and check the disk.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_rpc_calls_total{namespace="shop", method="SignalWorkflowExecution", code="OK"}', values: 0+100x30}
      - {series: 'evenkeel_rpc_calls_total{namespace="shop", method="SignalWorkflowExecution", code="UNAVAILABLE"}', values: 0x9 20+20x20}
      - {series: 'evenkeel_rpc_calls_total{namespace="big", method="SignalWorkflowExecution", code="OK"}', values: 0+9000x30}
      - {series: 'evenkeel_rpc_calls_total{namespace="big", method="SignalWorkflowExecution", code="UNAVAILABLE"}', values: 0+90x30}
      - {series: 'evenkeel_rpc_calls_total{namespace="big", method="SignalWorkflowExecution", code="NOT_FOUND"}', values: 0+5000x30}
    alert_rule_test:
      - {alertname: EvenkeelCallsFailing, eval_time: 9m}
      - alertname: EvenkeelCallsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop}
            exp_annotations:
              summary: Over 5 % of the calls for namespace shop fail. The dashboard shows methods and codes.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_rpc_duration_seconds_bucket{namespace="shop", long_poll="false", le="1"}', values: 0+100x9 950+50x20}
      - {series: 'evenkeel_rpc_duration_seconds_bucket{namespace="shop", long_poll="false", le="5"}', values: 0+100x30}
      - {series: 'evenkeel_rpc_duration_seconds_bucket{namespace="shop", long_poll="false", le="+Inf"}', values: 0+100x30}
      - {series: 'evenkeel_rpc_duration_seconds_bucket{namespace="idle", long_poll="true", le="1"}', values: 0x30}
      - {series: 'evenkeel_rpc_duration_seconds_bucket{namespace="idle", long_poll="true", le="5"}', values: 0x30}
      - {series: 'evenkeel_rpc_duration_seconds_bucket{namespace="idle", long_poll="true", le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: EvenkeelCallsSlow, eval_time: 11m}
      - alertname: EvenkeelCallsSlow
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop}
            exp_annotations:
              summary: Over 5 % of the calls for namespace shop take over a second. The dashboard shows which.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_fleet_wait_seconds_total{queue="orders"}', values: 0+10x9 990+900x20}
      - {series: 'evenkeel_fleet_timed_tasks_total{queue="orders"}', values: 0+10x30}
      - {series: 'evenkeel_fleet_wait_seconds_total{queue="busy"}', values: 0+9000x30}
      - {series: 'evenkeel_fleet_timed_tasks_total{queue="busy"}', values: 0+9000x30}
      - {series: 'evenkeel_fleet_wait_seconds_total{queue="idle"}', values: 500x30}
      - {series: 'evenkeel_fleet_timed_tasks_total{queue="idle"}', values: 1x30}
    alert_rule_test:
      - {alertname: EvenkeelTasksWaitLong, eval_time: 11m}
      - alertname: EvenkeelTasksWaitLong
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations:
              summary: Tasks on orders wait over 30 s on average. See its workers in `evenkeel fleet`.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_poller_guard_overrides_total{queue="orders"}', values: 0+50x30}
      - {series: 'evenkeel_poller_guard_overrides_total{queue="once"}', values: 0x4 9x30}
    alert_rule_test:
      - {alertname: EvenkeelPolicyOverridden, eval_time: 8m}
      - alertname: EvenkeelPolicyOverridden
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations:
              summary: The guard keeps overriding the policy on orders. See `evenkeel policy explain`.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_fleet_target{queue="orders"}', values: 345x30}
      - {series: 'evenkeel_fleet_open_polls{queue="orders"}', values: 345x30}
      - {series: 'evenkeel_fleet_workers{queue="orders"}', values: 4x30}
      - {series: 'evenkeel_fleet_tasks_total{queue="orders"}', values: 0+60x30}
      - {series: 'evenkeel_fleet_target{queue="busy"}', values: 345x30}
      - {series: 'evenkeel_fleet_open_polls{queue="busy"}', values: 345x30}
      - {series: 'evenkeel_fleet_workers{queue="busy"}', values: 4x30}
      - {series: 'evenkeel_fleet_tasks_total{queue="busy"}', values: 0+60000x30}
      - {series: 'evenkeel_fleet_target{queue="small"}', values: 8x30}
      - {series: 'evenkeel_fleet_open_polls{queue="small"}', values: 8x30}
      - {series: 'evenkeel_fleet_workers{queue="small"}', values: 4x30}
      - {series: 'evenkeel_fleet_tasks_total{queue="small"}', values: 0+0x30}
    alert_rule_test:
      - {alertname: EvenkeelFleetOverPolling, eval_time: 10m}
      - alertname: EvenkeelFleetOverPolling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations:
              summary: Workers on orders keep far more polls open than they get tasks. See `evenkeel policy explain`.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_dead_letters', values: 3x29 0x10}
    alert_rule_test:
      - {alertname: EvenkeelDeadLettersWaiting, eval_time: 31m}
      - alertname: EvenkeelDeadLettersWaiting
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Tasks are in the dead-letter queue. See `evenkeel dlq list`, then retry or purge them.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_relay_streams{state="flowing"}', values: 4x30}
      - {series: 'evenkeel_relay_streams{state="stuck"}', values: 0x9 1x20}
      - {series: 'evenkeel_relay_buffer_full', values: 0x9 1x20}
      - {series: 'evenkeel_relay_lag_seconds{priority="high", namespace="noisy"}', values: 900x30}
      - {series: 'evenkeel_relay_throttled{namespace="noisy"}', values: 1x30}
      - {series: 'evenkeel_relay_lag_seconds{priority="high", namespace="quiet"}', values: 1x9 90x20}
      - {series: 'evenkeel_admission_calls_total{outcome="admitted"}', values: 0+600x30}
      - {series: 'evenkeel_admission_calls_total{outcome="refused"}', values: 0+60x9 600+6000x20}
    alert_rule_test:
      - {alertname: EvenkeelRelayStreamsDown, eval_time: 9m}
      - {alertname: EvenkeelRelayBufferFull, eval_time: 9m}
      - {alertname: EvenkeelRelayLagging, eval_time: 9m}
      - {alertname: EvenkeelMostCallsRefused, eval_time: 9m}
      - alertname: EvenkeelRelayStreamsDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, state: stuck}
            exp_annotations:
              summary: Relayed streams are in the state stuck. See `evenkeel replication status`.
      - alertname: EvenkeelRelayBufferFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The relay's buffer is full, so quiet tenants wait behind the flood. Raise `relay.max_buffer_bytes`.
      - alertname: EvenkeelRelayLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, priority: high, namespace: quiet}
            exp_annotations:
              summary: Namespace quiet is over a minute behind, and is not throttled.
      - alertname: EvenkeelMostCallsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The admission policy refuses most calls. See `evenkeel tenants`, and roll it back if that is wrong.
  - interval: 1m
    input_series:
      - {series: evenkeel_group_store_up, values: 1x9 0x20}
      - {series: evenkeel_group_in_sync, values: 1x9 0x20}
    alert_rule_test:
      - {alertname: EvenkeelGroupStoreAway, eval_time: 9m}
      - {alertname: EvenkeelGroupOutOfSync, eval_time: 9m}
      - alertname: EvenkeelGroupStoreAway
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The group's store is away, so limits are not exact and changes reach one member. See `evenkeel fleet`.
      - alertname: EvenkeelGroupOutOfSync
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A member does not have the group's policies or drains. See `evenkeel policy status`.
  - interval: 1m
    input_series:
      - {series: 'evenkeel_tasks_failed_total{queue="orders", identity="sick"}', values: 0x9 0+6x30}
      - {series: 'evenkeel_tasks_completed_total{queue="orders", identity="sick"}', values: 0+60x9 540x30}
      - {series: 'evenkeel_tasks_failed_total{queue="orders", identity="sound"}', values: 0+6x40}
      - {series: 'evenkeel_tasks_completed_total{queue="orders", identity="sound"}', values: 0+60x40}
      - {series: 'evenkeel_tasks_failed_total{queue="all-fail", identity="any"}', values: 0+6x40}
      - {series: 'evenkeel_tasks_completed_total{queue="all-fail", identity="any"}', values: 0x40}
    alert_rule_test:
      - {alertname: EvenkeelWorkerFailing, eval_time: 15m}
      - alertname: EvenkeelWorkerFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders, identity: sick}
            exp_annotations:
              summary: Worker sick fails every task on orders, and others do not. Mend it, or drain it.
