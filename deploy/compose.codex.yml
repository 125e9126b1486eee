# With deploy/compose.real.yml, this adds Codex's rollouts and its locks. Its credentials stay outside.
services:
  exporter:
    environment:
      CODEX_HOME: /codex
    volumes:
      - type: bind
        source: ${CODEX_HOME:-~/.codex}/sessions
        target: /codex/sessions
        read_only: true
        bind: {create_host_path: false}
      - type: bind
        source: ${CODEX_HOME:-~/.codex}/thread-writer-locks
        target: /codex/thread-writer-locks
        read_only: true
        bind: {create_host_path: false}
