{{/* The name leaves room for the longest suffix, "-policies", within 63 characters. */}}
{{- define "evenkeel.name" -}}
{{- ternary .Release.Name (printf "%s-evenkeel" .Release.Name) (contains "evenkeel" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "evenkeel.selector" -}}
app.kubernetes.io/name: evenkeel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "evenkeel.labels" -}}
{{ include "evenkeel.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "evenkeel.replicas" -}}
{{- if kindIs "invalid" .Values.replicas }}{{ if .Values.relay.from }}1{{ else }}2{{ end }}{{ else }}{{ int .Values.replicas }}{{ end -}}
{{- end -}}

{{/* Each release is a Prometheus job of its own, as one alert compares the policies of a job's hosts. */}}
{{- define "evenkeel.job" -}}
{{ .Release.Namespace }}/{{ include "evenkeel.name" . }}
{{- end -}}

{{/* Maps each folder under /etc/evenkeel to the Secret that fills it, and to the keys that the pod may see. */}}
{{- define "evenkeel.secrets" -}}
{{- $pair := list "tls.crt" "tls.key" -}}
{{- $ca := list "ca.crt" -}}
{{- $all := dict
  "listener" (dict "name" .Values.tls.listener.secret "keys" $pair)
  "listener-ca" (dict "name" .Values.tls.listener.clientCaSecret "keys" $ca)
  "upstream" (dict "name" .Values.tls.upstream.secret "keys" $pair)
  "upstream-ca" (dict "name" .Values.tls.upstream.caSecret "keys" $ca)
  "admin" (dict "name" .Values.tls.admin.secret "keys" $pair)
  "group" (dict "name" .Values.group.passwordSecret "keys" (list "password"))
  "group-ca" (dict "name" .Values.group.caSecret "keys" $ca)
  "relay" (dict "name" .Values.relay.tokenSecret "keys" (list "token"))
-}}
{{- range $index, $token := .Values.tokens.named -}}
  {{- $_ := set $all (printf "token-%d" $index) (dict "name" $token.secret "keys" (list "token")) -}}
{{- end -}}
{{- range $folder, $secret := $all -}}
  {{- if not $secret.name }}{{ $_ := unset $all $folder }}{{ end -}}
{{- end -}}
{{- toJson $all -}}
{{- end -}}
