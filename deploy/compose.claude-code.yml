# With deploy/compose.real.yml, this adds Claude Code's transcripts and its status files. Its credentials stay outside.
services:
  exporter:
    environment:
      CLAUDE_CONFIG_DIR: /claude
    volumes:
      - type: bind
        source: ${CLAUDE_CONFIG_DIR:-~/.claude}/projects
        target: /claude/projects
        read_only: true
        bind: {create_host_path: false}
      - type: bind
        source: ${CLAUDE_CONFIG_DIR:-~/.claude}/sessions
        target: /claude/sessions
        read_only: true
        bind: {create_host_path: false}
