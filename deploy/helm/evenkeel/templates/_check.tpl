{{/* The schema checks each value. These are the rules for which its message would not say what to do. */}}
{{- define "evenkeel.check" -}}
{{- $listener := .Values.tls.listener -}}
{{- if eq (empty .Values.upstream) (empty .Values.relay.from) -}}
  {{- fail "set either upstream=HOST:PORT for a gateway, or relay.from=HOST:PORT for a relay" -}}
{{- end -}}
{{- range splitList "," (.Values.upstream | default .Values.relay.from) -}}
  {{- if not (regexMatch "^[^\\s/]+:\\d{1,5}$" .) }}{{ fail (printf "%q is not an address; write it as HOST:PORT" .) }}{{ end -}}
{{- end -}}
{{- if not (regexMatch "^(rediss?://[^\\s@/]+)?$" .Values.group.url) -}}
  {{- fail "write group.url as redis://HOST:PORT or rediss://HOST:PORT, and put any password in group.passwordSecret" -}}
{{- end -}}
{{- if .Values.relay.from -}}
  {{- if gt (int (include "evenkeel.replicas" .)) 1 -}}
    {{- fail "a relay runs as one replica; install another release for another source or target" -}}
  {{- end -}}
  {{- if .Values.group.url -}}
    {{- fail "a relay cannot join a group; remove group.url" -}}
  {{- end -}}
  {{- if not (or $listener.allowedSubjects .Values.relay.allowAnyClient) -}}
    {{- fail "a relay needs tls.listener.allowedSubjects, or relay.allowAnyClient=true if the network keeps others out" -}}
  {{- end -}}
{{- else if or .Values.relay.tokenSecret .Values.relay.allowAnyClient -}}
  {{- fail "relay.tokenSecret and relay.allowAnyClient need relay.from" -}}
{{- else if and .Values.tls.upstream.secret (not $listener.allowedSubjects) -}}
  {{- fail "with tls.upstream.secret every client acts with the gateway's rights, so set tls.listener.allowedSubjects" -}}
{{- end -}}
{{- if and $listener.allowedSubjects (not $listener.clientCaSecret) -}}
  {{- fail "tls.listener.allowedSubjects needs tls.listener.clientCaSecret" -}}
{{- end -}}
{{- if and $listener.clientCaSecret (not $listener.secret) -}}
  {{- fail "tls.listener.clientCaSecret needs tls.listener.secret" -}}
{{- end -}}
{{- if and .Values.policies.file .Values.policies.configMap -}}
  {{- fail "set either policies.file or policies.configMap" -}}
{{- end -}}
{{- if and .Values.group.passwordSecret (not .Values.group.url) -}}
  {{- fail "group.passwordSecret needs group.url" -}}
{{- end -}}
{{- if and .Values.group.caSecret (not (hasPrefix "rediss://" .Values.group.url)) -}}
  {{- fail "group.caSecret needs a group.url that starts with rediss://" -}}
{{- end -}}
{{- if gt (int .Values.drain.delaySeconds) (int .Values.drain.timeoutSeconds) -}}
  {{- fail "drain.delaySeconds must not be above drain.timeoutSeconds" -}}
{{- end -}}
{{- if and .Values.serviceMonitor.enabled .Values.tls.admin.secret (not .Values.serviceMonitor.tlsConfig) -}}
  {{- fail "with tls.admin.secret, serviceMonitor.tlsConfig must give the certificate's serverName, and its ca if that is private" -}}
{{- end -}}
{{- if and .Values.alerts.enabled (not .Values.serviceMonitor.enabled) -}}
  {{- fail "the alerts watch the job that the ServiceMonitor makes, so set serviceMonitor.enabled=true" -}}
{{- end -}}
{{- end -}}
