global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # List every orchestrator. They report on the workers, which open no port.
  - job_name: sluice
    authorization:
      credentials_file: /run/secrets/sluice_token
    static_configs:
      - targets: ["orchestrator:8000"]
