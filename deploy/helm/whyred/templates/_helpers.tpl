{{- define "whyred.name" -}}
{{- (contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name)) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "whyred.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "whyred.metadata" -}}
name: {{ include "whyred.name" . }}
labels:
  {{- include "whyred.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "whyred.config" -}}
data = "/var/lib/whyred/data"
listen = "0.0.0.0:7733"
{{ .Values.config }}
[access]
{{- range $key, $value := .Values.access }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- if eq .Values.mode "cluster" }}
{{- if not .Values.cluster.opensearch }}{{ fail "mode cluster needs cluster.opensearch" }}{{ end }}
{{- if not .Values.cluster.bucket }}{{ fail "mode cluster needs cluster.bucket" }}{{ end }}
[cluster]
{{- range $key, $value := .Values.cluster }}
{{- if has $key (list "password" "s3_access_key" "s3_secret_key") }}{{ fail (printf "cluster.%s belongs in secrets.variables" $key) }}{{ end }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- if .Values.cluster.username }}
password = { env = "OPENSEARCH_PASSWORD" }
{{- end }}
{{- else if ne .Values.mode "embedded" }}
{{- fail "mode is embedded or cluster" }}
{{- end }}
{{- end -}}
