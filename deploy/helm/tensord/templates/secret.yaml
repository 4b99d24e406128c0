{{- if and .Values.auth.token (not .Values.auth.tokenSecret) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ printf "%s-token" .Release.Name | quote }}
  labels: {{- include "tensord.labels" . | nindent 4 }}
data:
  token: {{ .Values.auth.token | toString | b64enc | quote }}
{{- end }}
