"""The pages that search places and show one, and the forms that change it."""

import calendar
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel
from starlette.datastructures import QueryParams

from poirec_tf.data.taxonomy import load_subkinds
from poirec_tf.errors import PoirecError
from poirec_tf.inference.bounding_box import Bounds
from poirec_tf.server import schemas
from poirec_tf.server.console.forms import read_options, validate_form, validate_options
from poirec_tf.server.console.maps import build_markers
from poirec_tf.server.console.rendering import Page, build_url
from poirec_tf.server.operations import AppOperations, JsonObject
from poirec_tf.server.place_index import IndexedPlace

PLACES_PER_PAGE = 25
MAX_BACKGROUND_PLACES = 1_500
AUDIENCE_SIZE = 25
EDITABLE_FIELDS = ("name", "category", "kind", "latitude", "longitude", "opening_hours", "price", "rating", "boost")
# "restore" clears the override, so that the privacy rules decide again.
VISIBILITY_UPDATES: dict[str, dict[str, bool | None]] = {
    "hide": {"public": False},
    "restore": {"public": None},
    "publish": {"public": True},
    "close": {"closed": True},
    "reopen": {"closed": False},
}


class PlaceFilter(NamedTuple):
    """A tab of the search."""

    title: str
    predicate: Callable[[IndexedPlace], object] | None


PLACE_FILTERS = {
    "all": PlaceFilter("All", None),
    "withheld": PlaceFilter("Visited but not offered", lambda place: place.checkin_count and not place.is_offered),
    "hidden": PlaceFilter("Hidden", lambda place: place.row and place.row.public is False),
    "closed": PlaceFilter("Closed", lambda place: place.row and place.row.closed),
    "boosted": PlaceFilter("Boosted", lambda place: place.row and place.row.boost),
}


class PlacePageQuery(BaseModel):
    """The parameters of a place's page."""

    id: schemas.StoredId
    tab: str = "similar"
    saved: bool = False


class PlacePages:
    """Builds the pages under "Places", and applies their forms."""

    def __init__(self, operations: AppOperations) -> None:
        self._operations = operations

    def build_search_page(self, parameters: QueryParams) -> Page:
        """Return one page of the places that match `text`, most visited first."""
        tab = parameters.get("tab", "all")
        if tab not in PLACE_FILTERS:
            raise PoirecError(f"`tab` must be one of {', '.join(PLACE_FILTERS)}; got {tab!r}.")
        options = read_options(parameters, ["tab"]) | {"k": [str(PLACES_PER_PAGE)]}
        query = validate_options(schemas.PlaceSearchQuery, options)
        reply = self._operations.catalogue.search_places(
            query, with_private_labels=True, predicate=PLACE_FILTERS[tab].predicate
        )
        places = [place | {"rank": rank} for rank, place in enumerate(reply["results"], query.offset + 1)]
        context = {
            "query": query,
            "tab": tab,
            "filters": PLACE_FILTERS,
            "places": places,
            "total": reply["total"],
            "map": {"results": build_markers(places)},
        }
        return Page("places.html", context)

    def build_place_page(self, parameters: QueryParams) -> Page:
        """Return a place's attributes and visit pattern, with its similar places or its audience."""
        query = validate_form(PlacePageQuery, dict(parameters))
        place = self._operations.catalogue.get_place(query.id, with_private_labels=True)
        if query.tab == "audience":
            related = _try_list(self._operations.find_audience, query.id, schemas.AudienceQuery(k=AUDIENCE_SIZE))
            markers = []
        else:
            related = _try_list(self._operations.find_similar_places, query.id, schemas.SimilarQuery())
            markers = build_markers(related["results"])
        origin = None if place["latitude"] is None else (place["latitude"], place["longitude"])
        context = {
            "query": query,
            "place": place,
            "related": related,
            "form_values": {name: "" if place[name] is None else str(place[name]) for name in EDITABLE_FIELDS},
            "kinds": list(load_subkinds()),
            "hour_labels": [f"{hour:02}:00" for hour in range(24)],
            "weekday_labels": list(calendar.day_abbr),
            "map": {"results": markers, "origin": origin, "originName": place["name"] or "This place"},
        }
        return Page("place.html", context)

    def list_background_places(self, parameters: QueryParams) -> list[dict[str, Any]]:
        """Return the markers of the most visited public places in `bbox`, from which a map draws the city."""
        bbox = validate_options(schemas.PlaceSearchQuery, read_options(parameters)).bbox
        bounds = Bounds(*bbox) if bbox else None
        return build_markers(self._operations.catalogue.list_map_places(bounds, MAX_BACKGROUND_PLACES))

    def update_place(self, form: Mapping[str, str]) -> str:
        """Apply a visibility `action`, or else the edited attributes, and return the URL of the place's page."""
        poi_id = validate_form(PlacePageQuery, form).id
        changes = VISIBILITY_UPDATES.get(form.get("action", "")) or _find_edited_fields(form)
        if changes:
            self._operations.put_place(poi_id, validate_form(schemas.PlaceUpdate, changes))
        return build_url("/console/place", id=poi_id, saved=1 if changes else None)


def _find_edited_fields(form: Mapping[str, str]) -> dict[str, str | None]:
    """Return only the edited fields: storing the others would override what the model learns about the place."""
    edited_names = {name for name in EDITABLE_FIELDS if form.get(name) != form.get(f"original_{name}")}
    if edited_names & {"latitude", "longitude"}:
        edited_names |= {"latitude", "longitude"}
    return {name: form.get(name, "").strip() or None for name in edited_names}


def _try_list(operation: Callable[..., JsonObject], poi_id: str, query: BaseModel) -> JsonObject:
    """Return the operation's preview, or no results and an `error`."""
    try:
        return operation(poi_id, query, is_preview=True)
    except PoirecError as error:
        return {"results": [], "error": str(error)}
