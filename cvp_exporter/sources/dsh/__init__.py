"""DeepSeek Harness (dsh): the only code that knows its folders, rows and locks."""

from cvp_exporter.sources.dsh.source import Dsh
from cvp_exporter.sources.protocol import Source

SOURCE: Source = Dsh()
