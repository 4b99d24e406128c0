global:
  scrape_interval: 5s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: tensord
    static_configs:
      - targets: ["tensord:9464"]
