# One CPU server, Prometheus and Grafana, reachable from this machine only.
name: matlane

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  matlane:
    <<: *confined
    build:
      context: ..
      target: cpu
    read_only: true
    # The server's budget is half of this.
    mem_limit: 4g
    # Longer than --drain-timeout.
    stop_grace_period: 15s
    ports: ["127.0.0.1:50051:50051"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./chart/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    # Anyone who reaches it may look. There is no account, and so no password.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/matlane.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/matlane.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/matlane.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/matlane.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  prometheus:
