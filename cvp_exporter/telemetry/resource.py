"""Who is reporting."""

import getpass
import os
import socket
import zlib
from collections.abc import Mapping
from contextlib import suppress

from cvp_exporter import __version__
from cvp_exporter.telemetry.environment import pairs

Resource = Mapping[str, str]


def describe(state_dir: str = "") -> Resource:
    """The instance id is stable across restarts and tells the exporters of one host apart. OTEL_* overrides all."""
    owner = state_dir
    with suppress(OSError, KeyError):  # a container may run under a user id that has no name
        owner += getpass.getuser()
    resource = {
        "service.name": "cvp-exporter",
        "service.version": __version__,
        "service.instance.id": f"{socket.gethostname()}-{zlib.crc32(owner.encode(errors='replace')):08x}",
        "telemetry.sdk.language": "python",
    }
    resource |= {key: value for key, value in pairs(os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")) if key and value}
    return resource | {"service.name": os.environ.get("OTEL_SERVICE_NAME") or resource["service.name"]}
