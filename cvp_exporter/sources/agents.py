"""The agents whose logs can be read. To add one, add its package's source to this list."""

from cvp_exporter.sources import claude_code, codex, dsh
from cvp_exporter.sources.protocol import Source

_ALL: list[Source] = [dsh.SOURCE, claude_code.SOURCE, codex.SOURCE]

SOURCES: dict[str, Source] = {source.name: source for source in _ALL}
