# Headless: its name gives every ready replica's address, and each pod has a name under it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tensord.name" . }}
  labels: {{- include "tensord.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "tensord.labels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051}
    - {name: http, port: 8080}
    - {name: metrics, port: 9464}
