"""Serve the manual, so that an alert's runbook opens without anyone having to host it."""

import re
from itertools import pairwise
from pathlib import Path

from aiohttp import web

PREFIX = "/docs/"

_PACKAGE = Path(__file__).parent.parent
_FOLDER = _PACKAGE / "docs" if (_PACKAGE / "docs").is_dir() else _PACKAGE.parent / "docs"  # installed, or in a clone
_HEAD = f"""<!doctype html><html lang="en"><meta charset="utf-8"><title>cvp-exporter manual</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="stylesheet" href="{PREFIX}manual.css">
"""
_STYLE = """:root { color-scheme: light dark }
body { font: 1rem/1.5 system-ui, sans-serif; max-width: 52rem; margin: auto; padding: 1rem 1rem 70vh }
pre, table { display: block; overflow-x: auto; border-collapse: collapse }
td, th { border: 1px solid #8886; padding: .25rem .5rem; text-align: left; vertical-align: top }
"""


def manual_routes() -> list[web.RouteDef]:
    pages = {PREFIX + file.relative_to(_FOLDER).as_posix(): file for file in _FOLDER.rglob("*.md")}

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=_HEAD + _html(pages[request.path]), content_type="text/html")

    async def style(_: web.Request) -> web.Response:
        return web.Response(text=_STYLE, content_type="text/css")

    return [web.get(f"{PREFIX}manual.css", style), *(web.get(path, page) for path in pages)]


def _html(file: Path) -> str:
    """Headings get the anchors that Git hosts give them, so that one link serves for both."""
    from markdown_it import MarkdownIt

    markdown = MarkdownIt("js-default")
    tokens = markdown.parse(file.read_text(encoding="utf-8"))
    for token, following in pairwise(tokens):
        if token.type == "heading_open":
            token.attrSet("id", re.sub(r"[^\w -]", "", following.content.lower()).replace(" ", "-"))
    return str(markdown.renderer.render(tokens, markdown.options, {}))
