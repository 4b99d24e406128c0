{{/* Short enough for a pod's label, which adds a hash to it. */}}
{{- define "tensord.name" -}}
{{ .Release.Name | trunc 52 | trimSuffix "-" | quote }}
{{- end }}

{{- define "tensord.labels" -}}
app.kubernetes.io/name: tensord
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tensord.probe" -}}
grpc: {port: {{ if .Values.tls.secret }}50052{{ else }}50051{{ end }}}
timeoutSeconds: 5
{{- end }}
