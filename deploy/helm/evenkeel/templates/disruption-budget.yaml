{{- /* With one pod, a budget could only do nothing, or keep its node from ever draining. */ -}}
{{- if gt (int (include "evenkeel.replicas" .)) 1 -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "evenkeel.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # While Temporal is down no gateway is ready, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "evenkeel.selector" . | nindent 6 }}
{{- end }}
