{{/* The host's settings file. It has dotted keys, so that the chart's and the user's can share a section. */}}
{{- define "evenkeel.settings" -}}
{{- $own := include "evenkeel.ownSettings" . | fromYaml -}}
{{- $given := dict -}}
{{- include "evenkeel.flatten" (dict "into" $given "prefix" "" "table" .Values.settings) -}}
{{- range $key, $_ := $given -}}
  {{- if hasKey $own $key }}{{ fail (printf "the chart sets %s from its other values; remove it from settings" $key) }}{{ end -}}
{{- end -}}
{{- range $key, $value := merge $own $given }}
{{ $key }} = {{ include "evenkeel.toml" $value }}
{{- end -}}
{{- end -}}

{{- define "evenkeel.ownSettings" -}}
listen: 0.0.0.0:7233
admin: 0.0.0.0:7280

{{- if .Values.relay.from }}
relay_from: {{ quote .Values.relay.from }}
relay.allow_any_client: {{ .Values.relay.allowAnyClient }}
  {{- if .Values.relay.tokenSecret }}
relay.token_file: /etc/evenkeel/relay/token
  {{- end }}
{{- else }}
upstream: {{ quote .Values.upstream }}
gateway.drain_delay: {{ int .Values.drain.delaySeconds }}s
gateway.drain_timeout: {{ int .Values.drain.timeoutSeconds }}s
{{- end }}

{{- with .Values.tls.listener }}
  {{- if .secret }}
listener.tls.cert: /etc/evenkeel/listener/tls.crt
listener.tls.key: /etc/evenkeel/listener/tls.key
  {{- end }}
  {{- if .clientCaSecret }}
listener.tls.client_ca: /etc/evenkeel/listener-ca/ca.crt
  {{- end }}
  {{- if .allowedSubjects }}
listener.tls.allowed_subjects: {{ toJson .allowedSubjects }}
  {{- end }}
{{- end }}

{{- $role := ternary "gateway" "relay" (empty .Values.relay.from) }}
{{- with .Values.tls.upstream }}
  {{- if kindIs "bool" .enabled }}
{{ $role }}.tls.enabled: {{ .enabled }}
  {{- end }}
  {{- if .caSecret }}
{{ $role }}.tls.ca: /etc/evenkeel/upstream-ca/ca.crt
  {{- end }}
  {{- if .secret }}
{{ $role }}.tls.cert: /etc/evenkeel/upstream/tls.crt
{{ $role }}.tls.key: /etc/evenkeel/upstream/tls.key
  {{- end }}
  {{- if .serverName }}
{{ $role }}.tls.server_name: {{ quote .serverName }}
  {{- end }}
{{- end }}

{{- if .Values.tls.admin.secret }}
access.tls.cert: /etc/evenkeel/admin/tls.crt
access.tls.key: /etc/evenkeel/admin/tls.key
{{- else }}
access.allow_plaintext: true
{{- end }}

{{- with .Values.tokens.named }}
access.tokens:
  {{- range $index, $token := . }}
  - {name: {{ quote .name }}, access: {{ .access }}, file: /etc/evenkeel/token-{{ $index }}/token}
  {{- end }}
{{- end }}

{{- if or .Values.policies.file .Values.policies.configMap }}
policies.follow: /etc/evenkeel/policies/policies.toml
{{- end }}

{{- if .Values.group.url }}
group.url: {{ quote .Values.group.url }}
group.name: {{ quote .Values.group.name }}
  {{- if .Values.group.passwordSecret }}
group.password_file: /etc/evenkeel/group/password
  {{- end }}
  {{- if .Values.group.caSecret }}
group.tls.ca: /etc/evenkeel/group-ca/ca.crt
  {{- end }}
{{- end }}

{{- if .Values.traces.endpoint }}
traces.endpoint: {{ quote .Values.traces.endpoint }}
  {{- if not (kindIs "invalid" .Values.traces.sampleRatio) }}
traces.sample_ratio: {{ float64 .Values.traces.sampleRatio }}
  {{- end }}
{{- end }}
{{- end -}}

{{/* Puts each value of a nested table into a flat one, under its dotted key. */}}
{{- define "evenkeel.flatten" -}}
{{- range $name, $value := .table -}}
  {{- $key := print $.prefix (ternary $name (quote $name) (regexMatch "^[\\w-]+$" $name)) -}}
  {{- if kindIs "map" $value -}}
    {{- include "evenkeel.flatten" (dict "into" $.into "prefix" (print $key ".") "table" $value) -}}
  {{- else if not (kindIs "invalid" $value) -}}
    {{- $_ := set $.into $key $value -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Writes one TOML value. Helm 3's toToml would turn a whole number into a float, which the host refuses. */}}
{{- define "evenkeel.toml" -}}
{{- $parts := list -}}
{{- if kindIs "map" . -}}
  {{- range $key, $value := . }}{{ $parts = append $parts (printf "%q = %s" $key (include "evenkeel.toml" $value)) }}{{ end -}}
  {{- printf "{ %s }" (join ", " $parts) -}}
{{- else if kindIs "slice" . -}}
  {{- range . }}{{ $parts = append $parts (include "evenkeel.toml" .) }}{{ end -}}
  {{- printf "[%s]" (join ", " $parts) -}}
{{- else -}}
  {{- toJson . -}}
{{- end -}}
{{- end -}}
