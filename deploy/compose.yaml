# The server, Prometheus and Grafana on one machine. See docs/deploy.md.
name: rankfold

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  rankfold:
    <<: *service
    image: rankfold:cpu
    pull_policy: build
    build:
      context: ..
      dockerfile: deploy/docker/Dockerfile
    command:
      - --listen=0.0.0.0:7450
      - --metrics-listen=0.0.0.0:7451
      - --public-metrics # The port is not published.
      - --state-dir=/var/lib/rankfold/state
      - --tls-cert=/etc/rankfold/tls.crt
      - --tls-key=/etc/rankfold/tls.key
      - --tokens=/etc/rankfold/tokens
      - --drain-timeout=50s
    stop_grace_period: 60s
    read_only: true
    tmpfs: [/tmp]
    shm_size: 2gb # Replicas exchange through it.
    ports: ["7450:7450"]
    volumes:
      - state:/var/lib/rankfold
      # A whole folder, so that the server sees a file that has been replaced.
      - type: bind
        source: ${RANKFOLD_SECRETS:?name the folder that holds tls.crt, tls.key and tokens}
        target: /etc/rankfold
        read_only: true
    healthcheck:
      # The image has no HTTP client.
      test:
        - CMD
        - bash
        - -c
        - >-
          exec 3<>/dev/tcp/127.0.0.1/7451 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 &&
          head -n 1 <&3 | grep -q ' 200 '
      interval: 15s
      start_period: 1m

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  state:
  prometheus:
  grafana:
