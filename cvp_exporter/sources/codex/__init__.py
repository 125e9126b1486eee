"""OpenAI's Codex: the only code that knows its folders, rows and locks."""

from cvp_exporter.sources.codex.source import Codex
from cvp_exporter.sources.protocol import Source

SOURCE: Source = Codex()
