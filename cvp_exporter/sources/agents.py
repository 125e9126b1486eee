"""The agents whose logs can be read. To add one, add its package's source to this list."""

from cvp_exporter.sources import claude_code, codex, dsh
from cvp_exporter.sources.protocol import Source

SOURCES: dict[str, Source] = {
    package.SOURCE.name: package.SOURCE for package in (dsh, claude_code, codex) if hasattr(package, "SOURCE")
}
