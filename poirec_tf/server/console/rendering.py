"""Renders the console's templates under its content security policy, and lists its static files."""

import base64
import hashlib
import re
from collections.abc import Mapping
from datetime import datetime, timezone
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2
from fastapi.responses import HTMLResponse

from poirec_tf.errors import PoirecError

_STATIC_FILES = {
    "console.css": (__package__, "static/console.css", "text/css"),
    "console.js": (__package__, "static/console.js", "text/javascript"),
    "plots.js": (__package__, "static/plots.js", "text/javascript"),
    "plotly.js": ("plotly", "package_data/plotly.min.js", "text/javascript"),
}
# Plotly adds its rules through the CSS object model, to a <style> element without text.
_EMPTY_STYLE_HASH = base64.b64encode(hashlib.sha256(b"").digest()).decode()
_TILE_ORIGIN = re.compile(r"https?://[A-Za-z0-9.-]+(:\d+)?(?=/)")


class Page(NamedTuple):
    """A template's file name, its variables, and the HTTP status."""

    template: str
    context: dict[str, Any]
    status: int = 200


class StaticFile(NamedTuple):
    """A script or style sheet. `digest` changes with `content`."""

    content: bytes
    media_type: str
    digest: str


class PageRenderer:
    """Renders pages with every variable escaped.

    Args:
      tile_url: The URL template of raster street tiles, or None for maps without them.
    """

    def __init__(self, tile_url: str | None) -> None:
        tile_origin = parse_tile_origin(tile_url) if tile_url else ""
        self._headers = {
            "Content-Security-Policy": (
                f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_EMPTY_STYLE_HASH}'; "
                f"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
                f"img-src data: {tile_origin}"
            ).strip(),
            "Referrer-Policy": "strict-origin",  # The query strings hold ids and positions.
        }
        self._templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
        self._templates.globals.update(
            build_url=build_url,
            build_static_url=build_static_url,
            format_place_name=format_place_name,
            tile_url=tile_url,
        )
        self._templates.filters.update(format_count="{:,}".format, format_percent=format_percent, format_utc=format_utc)

    def render_page(self, page: Page, csrf_token: str | None = None) -> HTMLResponse:
        """Return the page's response. Without `csrf_token`, it is rendered for someone who has not signed in."""
        html = self._templates.get_template(page.template).render(page.context, csrf_token=csrf_token)
        return HTMLResponse(html, page.status, self._headers)


def parse_tile_origin(tile_url: str) -> str:
    """Return the scheme, host and port of a tile URL template, or raise PoirecError if it is invalid."""
    origin = _TILE_ORIGIN.match(tile_url)
    if not origin or not all(placeholder in tile_url for placeholder in ("{z}", "{x}", "{y}")):
        raise PoirecError("--tile-url must have the form https://HOST/{z}/{x}/{y}.png, with a fixed host.")
    return origin[0]


@cache
def read_static_file(name: str) -> StaticFile:
    """Return a static file by its name in URLs, or raise KeyError."""
    package, path, media_type = _STATIC_FILES[name]
    content = files(package).joinpath(path).read_bytes()
    return StaticFile(content, media_type, hashlib.sha256(content).hexdigest()[:12])


def build_static_url(name: str) -> str:
    """Return a URL that changes with the file's content, and can therefore be cached indefinitely."""
    return f"/console/static/{name}?digest={read_static_file(name).digest}"


def build_url(path: str, **parameters: Any) -> str:
    """Return `path` with a query string. A list becomes a repeated parameter, and None is omitted."""
    present = {name: value for name, value in parameters.items() if value is not None}
    return f"{path}?{urlencode(present, doseq=True)}"


def format_place_name(place: Mapping[str, Any]) -> str:
    """Return a place's name, or else its category or its id."""
    return str(place["name"] or place["category"] or f"Unnamed place {place['poi_id']}")


def format_percent(share: float | None) -> str:
    """Format a share from 0 to 1."""
    return "n/a" if share is None else f"{share:.1%}"


def format_utc(unix_time: float) -> str:
    """Format a Unix time to the minute. 0 means unknown."""
    return f"{datetime.fromtimestamp(unix_time, timezone.utc):%Y-%m-%d %H:%M}" if unix_time else ""
