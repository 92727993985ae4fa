"""The data of the maps that `static/plots.js` draws."""

from collections.abc import Iterable, Mapping
from typing import Any

from poirec_tf.server.console.rendering import build_url, format_place_name


def build_markers(places: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return a marker for each place that has a position. A place's `rank`, if it has one, labels its marker."""
    return [
        {
            "latitude": place["latitude"],
            "longitude": place["longitude"],
            "name": format_place_name(place),
            "hasName": bool(place["name"] or place["category"]),
            "label": str(place.get("rank", "")),
            "url": build_url("/console/place", id=place["poi_id"]),
        }
        for place in places
        if place["latitude"] is not None
    ]
