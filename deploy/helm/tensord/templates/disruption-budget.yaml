apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tensord.name" . }}
  labels: {{- include "tensord.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels: {{- include "tensord.labels" . | nindent 6 }}
