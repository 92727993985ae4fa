"""The pages that search users, and show one user's history beside a preview of their lists."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any, NamedTuple

from pydantic import BaseModel, NonNegativeInt
from starlette.datastructures import QueryParams

from poirec_tf.data.taxonomy import load_subkinds
from poirec_tf.errors import PoirecError, UnavailableError
from poirec_tf.inference.preferences import Preferences
from poirec_tf.inference.user_context import UserContext, adjust_for_inactivity
from poirec_tf.server import schemas
from poirec_tf.server.console.forms import build_form_fields, read_options, validate_form, validate_options
from poirec_tf.server.console.maps import build_markers
from poirec_tf.server.console.rendering import Page, build_url, format_place_name
from poirec_tf.server.model_provider import ModelProvider
from poirec_tf.server.operations import AppOperations, JsonObject

USERS_PER_PAGE = 25
CHECKINS_PER_PAGE = 20
MAX_HISTORY_MARKERS = 500
MAX_SIMILAR_IDS = 10
MAX_FEEDBACK_ROWS = 20
MAX_POSITION_COMPLETIONS = 50


class ListType(NamedTuple):
    """A tab of the preview, and the operation behind it."""

    title: str
    description: str
    query_model: type[BaseModel]
    compute_list: Callable[..., JsonObject]


LIST_TYPES = {
    "suggestions": ListType(
        "Suggestions",
        "What the app would show: open destinations within reach, diversified.",
        schemas.SuggestionsQuery,
        AppOperations.suggest_places,
    ),
    "plan": ListType(
        "Plan", "An itinerary, of three hours unless you set its length.", schemas.PlanQuery, AppOperations.plan_outing
    ),
    "next": ListType(
        "Prediction",
        "Where the model expects this person to go next, including home and work.",
        schemas.NextQuery,
        AppOperations.predict_next_places,
    ),
}


class UserPageQuery(BaseModel):
    """The parameters of a user's page other than the list's options. An empty `user` is someone without a history."""

    user: schemas.Text = ""
    tab: str = "suggestions"
    history_offset: NonNegativeInt = 0


class UserForm(BaseModel):
    """The field that every form about a user has."""

    user: schemas.StoredId


class PeoplePages:
    """Builds the pages under "People", and applies their forms."""

    def __init__(self, operations: AppOperations, models: ModelProvider) -> None:
        self._operations = operations
        self._models = models

    def build_index_page(self, parameters: QueryParams) -> Page:
        """Return a user's page if `user` or `near` is given, and otherwise the search."""
        if "user" in parameters or "near" in parameters:
            return self._build_user_page(parameters)
        options = read_options(parameters, ["deleted"]) | {"k": [str(USERS_PER_PAGE)]}
        query = validate_options(schemas.UserSearchQuery, options)
        reply = self._operations.catalogue.search_users(query, most_active_first=True)
        return Page("people.html", {"query": query, "reply": reply, "was_deleted": "deleted" in parameters})

    def update_interests(self, form: Mapping[str, str]) -> str:
        """Replace the interests of `form["user"]` with a comma-separated list, and return the URL of their page."""
        user_id = validate_form(UserForm, form).user
        interests = [interest.strip() for interest in form.get("interests", "").split(",") if interest.strip()]
        self._operations.put_user(user_id, validate_form(schemas.UserUpdate, {"interests": interests}))
        return build_url("/", user=user_id, tab="suggestions")

    def delete_user(self, form: Mapping[str, str]) -> str:
        """Delete all data of `form["user"]`, and return the URL of the search."""
        self._operations.delete_user(validate_form(UserForm, form).user)
        return build_url("/", deleted=1)

    def _build_user_page(self, parameters: QueryParams) -> Page:
        query = validate_form(UserPageQuery, dict(parameters))
        if query.tab not in LIST_TYPES:
            raise PoirecError(f"`tab` must be one of {', '.join(LIST_TYPES)}; got {query.tab!r}.")
        is_known = self._operations.has_user(query.user)
        if query.user and not is_known and "tab" not in parameters:
            search = schemas.UserSearchQuery(text=query.user, k=MAX_SIMILAR_IDS)
            matches = self._operations.catalogue.search_users(search)["results"]
            return Page("unknown_user.html", {"user_id": query.user, "matches": matches}, 404)

        checkins = self._operations.list_checkins(query.user)["results"][::-1]
        preferences = self._operations.load_user(query.user, "now", None).preferences
        list_type = LIST_TYPES[query.tab]
        options = read_options(parameters, list(UserPageQuery.model_fields))
        preview = self._compute_preview(query.tab, query.user, options)
        visited_places = list({checkin["poi_id"]: checkin for checkin in checkins}.values())
        completions = self._list_completions() | _list_place_completions(checkins)
        categories = Counter(checkin["category"] for checkin in checkins if checkin["category"])
        context = {
            "query": query,
            "list_types": LIST_TYPES,
            "options": options,
            "fields": build_form_fields(list_type.query_model, options, completions),
            "preview": preview,
            "is_known": is_known,
            "interests": preferences.interests,
            "feedback": self._describe_feedback(preferences),
            "checkins": checkins,
            "checkins_per_page": CHECKINS_PER_PAGE,
            "place_count": len(visited_places),
            "top_categories": categories.most_common(5),
            "map": {
                "results": build_markers(preview["results"]),
                "history": build_markers(visited_places[:MAX_HISTORY_MARKERS]),
                "origin": preview.get("position"),
                "isOriginImplicit": "near" not in options,
                "isRoute": query.tab == "plan",
            },
        }
        return Page("user.html", context)

    def _compute_preview(self, tab: str, user_id: str, options: dict[str, list[str]]) -> JsonObject:
        """Return the list with the time and position that it is for, or no results and an `error`."""
        list_type = LIST_TYPES[tab]
        try:
            query = validate_options(list_type.query_model, options)
            reply = list_type.compute_list(self._operations, user_id, query, is_preview=True)
        except PoirecError as error:
            return {"results": [], "error": str(error)}
        values = dict(query)
        return reply | _describe_origin(self._operations.load_user(user_id, values["at"], values["near"]), tab)

    def _describe_feedback(self, preferences: Preferences) -> list[dict[str, Any]]:
        """Return the latest feedback, newest first, each event with its `place`."""
        events = sorted(preferences.feedback, key=lambda event: -event.unix_time)[:MAX_FEEDBACK_ROWS]
        places = self._operations.catalogue.describe_places(
            [event.poi_id for event in events], with_private_labels=True
        )
        return [event._asdict() | {"place": place} for event, place in zip(events, places, strict=True)]

    def _list_completions(self) -> dict[str, Mapping[str, str]]:
        try:
            metadata = self._models.get_service().backend.metadata
        except UnavailableError:
            metadata = None
        categories = dict.fromkeys(sorted(metadata.categories) if metadata else [], "")
        kinds = dict.fromkeys(load_subkinds(), "")
        return {"kinds": kinds, "categories": categories, "exclude_categories": categories}


def _list_place_completions(checkins: Sequence[JsonObject]) -> dict[str, Mapping[str, str]]:
    """Offer the user's most visited places, by name, to the inputs that take a position or an id."""
    checkin_by_place = {checkin["poi_id"]: checkin for checkin in checkins}
    visit_counts = Counter(checkin["poi_id"] for checkin in checkins)
    places = [checkin_by_place[poi_id] for poi_id, _ in visit_counts.most_common(MAX_POSITION_COMPLETIONS)]
    poi_ids = {place["poi_id"]: format_place_name(place) for place in places}
    positions = {f"{place['latitude']:.5f},{place['longitude']:.5f}": format_place_name(place) for place in places}
    return {"near": positions, "include": poi_ids, "exclude": poi_ids}


def _describe_origin(user: UserContext, tab: str) -> JsonObject:
    """Return a preview's `local_time`, its `position`, and the `origin` of that position in words."""
    local_time = f"{datetime.fromtimestamp(user.local_now or 0, timezone.utc):%A %Y-%m-%d, %H:%M}"
    if user.near:
        return {"local_time": local_time, "position": user.near, "origin": "the given position"}
    if not user.history:
        return {"local_time": f"{local_time} UTC", "origin": "no particular position"}
    if tab == "plan":
        return {"local_time": local_time, "origin": "their last check-in if it is recent, or else their usual area"}
    if tab == "suggestions":
        user = adjust_for_inactivity(user)
    history = user.history
    last_place = {"poi_id": history.poi_ids[-1], "name": history.names[-1], "category": history.categories[-1]}
    origin = f"their check-in at {format_place_name(last_place)}"
    return {"local_time": local_time, "position": user.position, "origin": origin}
