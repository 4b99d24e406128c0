# Built from the Dockerfile, and pushed where the cluster can pull it.
image: tensord:cuda
imagePullSecrets: []
replicas: 2
# One GPU for each replica. Use the cpu image without.
gpu: true
resources:
  requests: {cpu: "4", memory: 8Gi}
  limits: {memory: 8Gi}
# More of tensord's flags, such as --ttl=10m.
args: []

# One of token, tokenSecret, tls.mutual and allowUnauthenticated is needed.
auth:
  token: ""
  # An existing Secret, with the key "token".
  tokenSecret: ""
  allowUnauthenticated: false
tls:
  # An existing Secret, with tls.crt and tls.key.
  secret: ""
  # Require client certificates from that Secret's ca.crt.
  mutual: false

# A volume of models and program files for every replica, such as
# {persistentVolumeClaim: {claimName: models, readOnly: true}}.
repository: {}

# A volume for each replica's persistent tensors.
state:
  enabled: false
  size: 10Gi
  storageClass: ""

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}

maxUnavailable: 1
nodeSelector: {}
tolerations: []
affinity: {}
