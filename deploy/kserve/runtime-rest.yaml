# As runtime.yaml, over REST. Knative lets a container have only one port.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tensord-rest
spec:
  annotations:
    prometheus.kserve.io/port: "9464"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: tensord, version: "1", autoSelect: true}
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: tensord:cuda  # Replace it with the name that you pushed it under.
      args:
        - --http-listen=0.0.0.0:8080
        - --allow-unauthenticated
        - --repository=/mnt/models
        - --metrics-listen=0.0.0.0:9464
        - --drain-delay=5s
        - --ttl=10m
      ports:
        - {name: http1, containerPort: 8080, protocol: TCP}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      resources:
        requests: {cpu: "4", memory: 8Gi}
        limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: "1"}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
