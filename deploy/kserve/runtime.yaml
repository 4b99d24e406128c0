# Serves every head, and each ONNX file and program file in the model's folder. KServe's ingress
# is to authenticate callers: the server takes all who reach its pod.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tensord
spec:
  annotations:
    prometheus.kserve.io/port: "9464"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: tensord, version: "1", autoSelect: true}
  protocolVersions: [grpc-v2]
  containers:
    - name: kserve-container
      image: tensord:cuda  # Replace it with the name that you pushed it under.
      args:
        - --listen=0.0.0.0:9000
        - --allow-unauthenticated
        - --repository=/mnt/models
        - --metrics-listen=0.0.0.0:9464
        - --drain-delay=5s
        - --ttl=10m
      ports:
        - {name: h2c, containerPort: 9000, protocol: TCP}
      readinessProbe:
        grpc: {port: 9000}
      resources:
        requests: {cpu: "4", memory: 8Gi}
        limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: "1"}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
