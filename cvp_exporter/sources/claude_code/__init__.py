"""Claude Code: the only code that knows its folders, rows, tools and status files."""

from cvp_exporter.sources.claude_code.source import ClaudeCode
from cvp_exporter.sources.protocol import Source

SOURCE: Source = ClaudeCode()
