"""The app API's replies, as OpenAPI describes them. The tests validate real replies against these models."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class Reply(BaseModel):
    """A reply has no undeclared field."""

    model_config = ConfigDict(extra="forbid", protected_namespaces=())


class ErrorReply(Reply):
    """The body of every 4xx and 5xx reply."""

    error: str


class RankedPlace(Reply):
    """One place of a list. `next` gives no reason code or facts, and only a plan gives times."""

    rank: int
    poi_id: str
    name: str
    category: str
    kind: str
    score: float
    distance_km: float | None
    is_new: bool
    latitude: float
    longitude: float
    price: float | None
    rating: float | None
    opening_hours: str
    reason: str
    reason_code: str | None = None
    reason_facts: dict[str, Any] | None = None
    arrive: datetime | None = None
    leave: datetime | None = None
    travel_minutes: int | None = None
    is_promoted: bool = False


class ListReply(Reply):
    """A ranked list of places."""

    results: list[RankedPlace]
    list_id: str = Field(description="Send it with the events that the list leads to.")
    variant: str | None = Field(None, description="The user's variant, while an experiment runs.")
    model_version: int
    unknown_ids: list[str] = Field([], description="The ids of `include` that are unknown, private or closed, if any.")


class AudienceUser(Reply):
    """One likely visitor."""

    user_id: str
    rank: int
    score: float


class AudienceReply(Reply):
    """A place's likely visitors, the most likely first."""

    results: list[AudienceUser]
    model_version: int


class StoredReply(Reply):
    """How many of the posted events were new."""

    stored: int
    duplicates: int


class LocationsReply(Reply):
    """What became of the posted points. The first three counts sum to their number."""

    accepted: int
    late_or_duplicate: int = Field(description="Points that were sent before, came too late, or precede a deletion.")
    unusable: int = Field(description="Points with too large an `accuracy_m`, or a placeholder position.")
    new_visits: int = Field(description="The stays that these points added, each of which is a check-in.")


class DeletedReply(Reply):
    """How many check-ins were deleted."""

    deleted: int


class CheckinReply(Reply):
    """A stored check-in."""

    user_id: str
    poi_id: str
    timestamp: str = Field(description="ISO 8601, with the offset at the place.")
    latitude: float
    longitude: float
    category: str
    name: str


class CheckinsReply(Reply):
    """A user's check-ins, oldest first."""

    results: list[CheckinReply]


class PlaceReply(Reply):
    """The operator's attributes of a place. Null means not set."""

    poi_id: str
    latitude: float | None
    longitude: float | None
    category: str | None
    name: str | None
    kind: str | None
    public: bool | None
    closed: bool | None
    opening_hours: str | None
    price: float | None
    rating: float | None
    boost: float | None


class InterestsReply(Reply):
    """A user's stored interests."""

    user_id: str
    interests: list[str]


class UserReply(Reply):
    """A user who has check-ins."""

    user_id: str
    checkin_count: int
    place_count: int
    last_timestamp: str


class UsersReply(Reply):
    """A page of users, ordered by id."""

    results: list[UserReply]
    has_more: bool


class CataloguePlace(PlaceReply):
    """A place as it is served. Of a private place's attributes, only those that the operator has set are given."""

    checkin_count: int
    visitor_count: int
    private_reason: str | None


class PlacesReply(Reply):
    """A page of places, most visited first, and the number of all matches."""

    results: list[CataloguePlace]
    total: int


class PlaceDetailsReply(CataloguePlace):
    """A place with its check-ins by local time. The counts of a private place are 0."""

    visits_by_hour: list[int]
    visits_by_weekday: list[int] = Field(description="From Monday.")


class HealthReply(Reply):
    """The store and the model answer."""

    status: Literal["ok", "degraded"]
    model_version: int
    problems: list[str] = Field([], description="What needs an operator, if the status is `degraded`.")
