# Watch your own dsh home, read-only, as its owner:
#
#   CVP_USER="$(id -u):$(id -g)" docker compose -f docker-compose.yml -f deploy/compose.real.yml up
#
# Add `-f deploy/compose.claude-code.yml` and `-f deploy/compose.codex.yml` for those agents.
#
# The container cannot see the agents' locks and processes, and knows that: a killed agent's turn shows as stalled,
# then as lost. On Linux, add `pid: host` below to have it ended within seconds.
services:
  exporter:
    command: [run]
    user: ${CVP_USER:?set CVP_USER to your user and group ids, as in 1000:1000}
    restart: unless-stopped
    environment:
      CVP_STATE_DIR: /state/cvp-exporter
      DSH_HOME: /dsh
    volumes:
      - type: bind
        source: ${DSH_HOME:-~/.dsh}/sessions
        target: /dsh/sessions
        read_only: true
        bind: {create_host_path: false}
      - state:/state

  prometheus:
    volumes:
      - ./deploy/rules.yml:/etc/prometheus/rules.yml:ro
      - metrics:/prometheus

volumes:
  state:
  metrics:
