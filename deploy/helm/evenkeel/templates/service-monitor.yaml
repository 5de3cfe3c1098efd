{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "evenkeel.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "evenkeel.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "evenkeel.selector" . | nindent 6 }}
      app.kubernetes.io/component: admin
  endpoints:
    - port: admin
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- if .Values.tls.admin.secret }}
      scheme: https
      tlsConfig: {{- toYaml .Values.serviceMonitor.tlsConfig | nindent 8 }}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "evenkeel.job" . | quote }}}
        # The metrics' own `namespace` is Temporal's, and the pod's would push it aside.
        - {action: replace, sourceLabels: [namespace], targetLabel: kubernetes_namespace}
        - {action: labeldrop, regex: namespace}
{{- end }}
