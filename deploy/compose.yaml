# An orchestrator with embedded NATS, a worker, Prometheus, Jaeger and Grafana. See docs/deploy.md.
name: sluice

x-sluice: &sluice
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  stop_grace_period: 45s # longer than --drain-timeout

services:
  orchestrator:
    <<: *sluice
    command: [orchestrator, --nats-listen, "0.0.0.0:4222"]
    environment:
      SLUICE_TOKEN: ${SLUICE_TOKEN:?set it to a secret for HTTP}
      SLUICE_NATS_TOKEN: ${SLUICE_NATS_TOKEN:?set it to a secret for NATS}
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT-http://jaeger:4318} # set it empty for no traces
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:4222:4222"]
    volumes: ["queue:/data"]

  worker:
    <<: *sluice
    command: [worker, --stage, "prefill,decode,postprocess", --nats, "nats://orchestrator:4222"]
    environment:
      SLUICE_NATS_TOKEN: ${SLUICE_NATS_TOKEN}
      SLUICE_MODEL: ${SLUICE_MODEL:-}
      HF_TOKEN: ${HF_TOKEN:-}
    mem_limit: ${WORKER_MEMORY:-4g} # the worker sizes itself to fit
    volumes: ["models:/data"]

  prometheus:
    image: prom/prometheus:v2.53.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus, --enable-feature=exemplar-storage]
    secrets: [sluice_token]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  jaeger: # keeps the last 100,000 traces in memory
    image: jaegertracing/jaeger:2.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sluice.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  sluice_token: {environment: SLUICE_TOKEN}

volumes: {queue: {}, models: {}, prometheus: {}, grafana: {}}
