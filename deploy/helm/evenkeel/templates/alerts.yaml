{{- if .Values.alerts.enabled -}}
{{- /* The file is a link to the repository's rules. `helm package` puts its content in the archive. */ -}}
{{- $rules := .Files.Get "alerts.yml" | fromYaml -}}
{{- $groups := required "alerts.yml holds no rules; check the repository out with symbolic links" $rules.groups -}}
{{- /* Every selector gets this release's job, or two releases would each raise the other's alerts. */ -}}
{{- $job := printf "job=%q" (include "evenkeel.job" .) -}}
{{- range $groups -}}
  {{- range .rules -}}
    {{- $expr := replace "job=\"evenkeel\"" $job .expr -}}
    {{- $expr = regexReplaceAll "\\b(evenkeel_\\w+)\\{" $expr (printf "${1}{%s," $job) -}}
    {{- $expr = regexReplaceAll "\\b(evenkeel_\\w+)([^\\w{]|$)" $expr (printf "${1}{%s}${2}" $job) -}}
    {{- $_ := set . "expr" $expr -}}
  {{- end -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "evenkeel.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "evenkeel.labels" . | fromYaml) .Values.alerts.labels | toYaml | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
