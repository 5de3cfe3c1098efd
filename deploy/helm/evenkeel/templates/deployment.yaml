{{- include "evenkeel.check" . -}}
{{- $name := include "evenkeel.name" . -}}
{{- $secrets := include "evenkeel.secrets" . | fromJson -}}
{{- $policies := ternary .Values.policies.configMap (print $name "-policies") (empty .Values.policies.file) -}}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.admin.secret) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
spec:
  replicas: {{ include "evenkeel.replicas" . }}
  strategy:
    {{- if .Values.relay.from }}
    # Two relays must not serve one target at once.
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels: {{- include "evenkeel.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "evenkeel.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # Settings are read only at the start, so a change to them must replace the pods.
        checksum/settings: {{ include "evenkeel.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.drain.timeoutSeconds 10 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: evenkeel
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [evenkeel]
          args: [serve, --config, /etc/evenkeel/settings/evenkeel.toml]
          env:
            - {name: EVENKEEL_DATA_DIR, value: /var/lib/evenkeel}
            {{- with .Values.tokens.adminSecret }}
            - name: EVENKEEL_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: token}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: grpc, containerPort: 7233}
            - {name: admin, containerPort: 7280}
          # A start compiles the policies, which can take minutes for large ones.
          startupProbe:
            httpGet: {path: /healthz, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          # No mount has a subPath, which would keep new policies and certificates from the pod.
          volumeMounts:
            - {name: data, mountPath: /var/lib/evenkeel}
            - {name: settings, mountPath: /etc/evenkeel/settings, readOnly: true}
            {{- if $policies }}
            - {name: policies, mountPath: /etc/evenkeel/policies, readOnly: true}
            {{- end }}
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /etc/evenkeel/{{ $folder }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: settings, configMap: {name: {{ $name }}}}
        {{- if $policies }}
        - {name: policies, configMap: {name: {{ quote $policies }}}}
        {{- end }}
        {{- range $folder, $secret := $secrets }}
        - name: {{ $folder }}
          secret:
            secretName: {{ quote $secret.name }}
            items:
              {{- range $secret.keys }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "evenkeel.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}{{ dict $key $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
