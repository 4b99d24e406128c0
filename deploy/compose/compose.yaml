name: tensord

services:
  tensord:
    build: {context: ../.., target: cpu}
    environment:
      TENSORD_TOKEN_FILE: /run/secrets/token
      TENSORD_REPOSITORY: /models
      TENSORD_STATE_DIR: /var/lib/tensord
      TENSORD_HTTP_LISTEN: 0.0.0.0:8080
      TENSORD_METRICS_LISTEN: 0.0.0.0:9464
    secrets: [token]
    volumes: ["state:/var/lib/tensord", "${MODELS:-./models}:/models:ro"]
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboard.json
    volumes:
      - ./datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./dashboard.json:/etc/grafana/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

secrets:
  token: {file: ./token}

volumes:
  state:
