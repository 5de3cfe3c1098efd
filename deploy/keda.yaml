# Scales the Deployment `orders-worker` on the activities of the queue `orders`: those that wait, plus those that run.
# On the backlog alone, workers that have taken every task look idle, and are scaled away in the middle of their work.
# It needs KEDA 2.17 or newer. Change the names, the two addresses and the target.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: orders-worker
spec:
  scaleTargetRef:
    name: orders-worker
  # One worker stays for the workflow tasks, which are not counted here.
  minReplicaCount: 1
  maxReplicaCount: 20
  advanced:
    scalingModifiers:
      formula: backlog + running
      metricType: AverageValue
      # This is how many activities one worker should run at once.
      target: "10"
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          # A gateway that restarts forgets its tasks, so make this longer than most activities take.
          stabilizationWindowSeconds: 300
  triggers:
    - name: backlog
      type: temporal
      metadata:
        endpoint: temporal-frontend.temporal.svc:7233
        namespace: default
        taskQueue: orders
        queueTypes: activity
    - name: running
      type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # Each gateway reports only the tasks that it handed out, hence the sum.
        # A queue with no worker has no series, and counts as 0 for as long as any gateway is scraped.
        query: >-
          sum(evenkeel_tasks_in_flight{namespace="default", queue="orders"})
          or 0 * count(evenkeel_gateway_calls_total)
        # With no gateway scraped, an error keeps the workers that a 0 would scale away.
        ignoreNullValues: "false"
        # The trigger must have one, but the formula's target is what counts.
        threshold: "10"
