apiVersion: v2
name: tensord
description: Exact detection post-processing and tensor ops over gRPC
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"  # gRPC probes
