# The demo: simulated agents, and the real exporter, rules and dashboards. Open http://localhost:3000
# To watch your own agents instead, see deploy/compose.real.yml.
name: cvp-exporter

services:
  exporter:
    build: .
    command: [demo]
    environment:
      CVP_LISTEN: 0.0.0.0:10464
      CVP_ALLOW_HOST: exporter
      CVP_SLOWDOWN: ${CVP_SLOWDOWN:-true}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    ports: ["127.0.0.1:10464:10464"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.13.1
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/demo/rules.yml:/etc/prometheus/rules.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.34.0
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    volumes:
      - ./deploy/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
    ports: ["127.0.0.1:9093:9093"]

  webhook:
    image: python:3.13.5-slim-bookworm
    command: [python, /webhook.py, 0.0.0.0, "9099"]
    user: nobody
    init: true
    volumes:
      - ./deploy/demo/webhook.py:/webhook.py:ro

  jaeger:
    image: jaegertracing/jaeger:2.19.0
    ports: ["127.0.0.1:16686:16686"]

  grafana:
    image: grafana/grafana:13.1.3
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/cvp-dashboards/live-turns.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
    volumes:
      - ./deploy/grafana/datasources.yml:/etc/grafana/provisioning/datasources/cvp.yml:ro
      - ./deploy/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/cvp.yml:ro
      - ./dashboards:/etc/cvp-dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
