apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "evenkeel.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
data:
  evenkeel.toml: | {{- include "evenkeel.settings" . | trim | nindent 4 }}
{{- if .Values.policies.file }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "evenkeel.name" . }}-policies
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
data: {{- dict "policies.toml" .Values.policies.file | toYaml | nindent 2 }}
{{- end }}
