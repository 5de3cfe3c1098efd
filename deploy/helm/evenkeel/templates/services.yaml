apiVersion: v1
kind: Service
metadata:
  name: {{ include "evenkeel.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "evenkeel.selector" . | nindent 4 }}
  ports:
    # A mesh that saw "grpc" here would balance each call, which only a group can take.
    - {name: tcp, port: {{ .Values.service.port }}, targetPort: grpc}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "evenkeel.name" . }}-admin
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
    app.kubernetes.io/component: admin
spec:
  clusterIP: None
  # A pod that is not ready is the one whose dashboard and metrics are needed most.
  publishNotReadyAddresses: true
  selector: {{- include "evenkeel.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 7280, targetPort: admin}
