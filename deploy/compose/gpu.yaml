# docker compose -f compose.yaml -f gpu.yaml up
services:
  tensord:
    build: {target: cuda}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
