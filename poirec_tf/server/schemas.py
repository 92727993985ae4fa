"""The parameters and bodies that the app API accepts."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
    create_model,
    field_validator,
    model_validator,
)

from poirec_tf.data.arrays import MAX_OFFSET_MINUTES
from poirec_tf.data.feedback import MAX_RATING, MIN_RATING, FeedbackType
from poirec_tf.data.io.cells import as_id
from poirec_tf.data.io.raw_table import format_cell
from poirec_tf.data.preprocessing.coordinates import is_valid_position
from poirec_tf.data.preprocessing.place_columns import PLACE_COLUMNS
from poirec_tf.data.traces.points import DEFAULT_ACCURACY_M as DEFAULT_POINT_ACCURACY_M
from poirec_tf.inference.audience_options import AudienceOptions
from poirec_tf.inference.locate import DEFAULT_ACCURACY_M, MAX_ACCURACY_M
from poirec_tf.inference.options import BoundingBox, Position, create_query_model
from poirec_tf.server import schema_constraints as constraints
from poirec_tf.server.schema_constraints import MAX_LIST_LENGTH, MAX_TEXT_LENGTH
from poirec_tf.storage.records import validate_id, validate_text

MAX_CHECKINS = 1_000
MAX_LOCATIONS = 10_000
MAX_LOCATION_USERS = 100
MAX_K = 100
MAX_INTERESTS = 100
MAX_PAGE_SIZE = 5_000
_EXPECTED_FORMS = {
    "kind": "a kind or subkind, such as food or food/cafe",
    "opening_hours": "in OpenStreetMap's syntax, such as Mo-Fr 09:00-17:00",
    "price": "a number, or a level such as $$",
}


def _convert_id(value: object) -> str:
    """Return an id exactly as it was sent. A client's bug often yields "null" or "undefined", which are rejected."""
    if isinstance(value, float) and value.is_integer():  # In JSON Schema, 12.0 is an integer.
        if abs(value) >= 2**53:
            raise ValueError("must be a string, since a number this large may have been rounded")
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int) or not as_id(str(value)):
        raise ValueError("must be a string or an integer, and not empty or a marker of a missing value")
    return str(value)


Text = Annotated[
    str, Field(max_length=MAX_TEXT_LENGTH, json_schema_extra=constraints.TEXT_SCHEMA), AfterValidator(validate_text)
]
# Any id that a store can hold. Earlier releases accepted more than `NewId` does.
StoredId = Annotated[str, Field(min_length=1, json_schema_extra=constraints.TEXT_SCHEMA), AfterValidator(validate_text)]
NewId = Annotated[
    str,
    Field(max_length=MAX_TEXT_LENGTH),
    BeforeValidator(_convert_id),
    AfterValidator(validate_id),
    WithJsonSchema(constraints.POSTED_ID_SCHEMA),
]


class PlaceDescription(BaseModel):
    """The fields that a check-in and a place share."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    latitude: float | None = Field(None, ge=-90, le=90)
    longitude: float | None = Field(None, ge=-180, le=180)
    category: Annotated[Text, BeforeValidator(format_cell)] | None = Field(None, description="A string or a list.")
    name: Text | None = None

    @model_validator(mode="after")
    def _validate_position(self) -> "PlaceDescription":
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("`latitude` and `longitude` must be given together")
        if self.latitude is not None and not is_valid_position(np.array(self.latitude), np.array(self.longitude)):
            raise ValueError("`latitude` and `longitude` must not be a placeholder, such as (0, 0)")
        return self


class Checkin(PlaceDescription):
    """A visit. The position is optional at a public place or one that the user has visited. Other keys are ignored."""

    model_config = ConfigDict(extra="ignore", json_schema_extra=constraints.POSITION_RULE)

    user_id: NewId
    poi_id: NewId
    timestamp: Text | float = Field(description="ISO 8601 or Unix time. Without an offset, local time at the place.")
    utc_offset: int | None = Field(None, ge=-MAX_OFFSET_MINUTES, le=MAX_OFFSET_MINUTES, description="In minutes.")
    event: Literal["visit"] | None = None


class Event(Checkin):
    """A visit, with the fields of a check-in, or feedback on a place."""

    model_config = ConfigDict(json_schema_extra={"allOf": [constraints.POSITION_RULE, constraints.RATING_RULE]})

    event: Literal["visit", FeedbackType]  # type: ignore[assignment]
    rating: float | None = Field(None, ge=MIN_RATING, le=MAX_RATING, description="Only for the event `rating`.")
    list_id: Text | None = Field(None, description="The list that led to the event.")

    @model_validator(mode="after")
    def _validate_rating(self) -> "Event":
        if (self.event == "rating") != (self.rating is not None):
            raise ValueError("`rating` must be given if and only if `event` is `rating`")
        return self


class Location(BaseModel):
    """A GPS point. Other keys are ignored."""

    model_config = ConfigDict(extra="ignore", allow_inf_nan=False)

    user_id: NewId
    timestamp: Text | float = Field(description="ISO 8601 or Unix time. Without an offset, local time at the position.")
    latitude: float = Field(ge=-90, le=90, strict=True)
    longitude: float = Field(ge=-180, le=180, strict=True)
    accuracy_m: float | None = Field(
        None,
        strict=True,
        description=f"The error's standard deviation on each axis. {DEFAULT_POINT_ACCURACY_M:g} unless it is positive.",
    )


class UserUpdate(BaseModel):
    """A user's interests, which replace the previous ones."""

    model_config = ConfigDict(extra="forbid")

    interests: list[Annotated[Text, Field(min_length=1)]] = Field(
        max_length=MAX_INTERESTS, description="Kinds, subkinds or categories."
    )


class PlaceUpdate(PlaceDescription):
    """Attributes of a place. Those left out keep their values, and null clears one."""

    model_config = ConfigDict(json_schema_extra=constraints.POSITION_RULE | constraints.WHOLE_POSITION_RULE)

    kind: str | None = Field(None, json_schema_extra=constraints.add_kind_constraint)
    public: bool | None = None
    closed: bool | None = None
    opening_hours: Text | None = None
    price: float | str | None = None
    rating: float | None = None
    boost: float | None = Field(None, ge=0, description="Multiplies the place's score in suggestions by 1 + boost.")

    @field_validator("kind", "opening_hours", "price")
    @classmethod
    def _parse_like_places_file(cls, value: object, field: ValidationInfo) -> object:
        text = format_cell(value)
        if not text:
            return None
        parse_cell = next(iter(PLACE_COLUMNS[str(field.field_name)].readers.values()))
        parsed = parse_cell(text)
        if parsed is None:
            raise ValueError(f"must be {_EXPECTED_FORMS[str(field.field_name)]}")
        return parsed

    @model_validator(mode="after")
    def _validate_position_is_whole(self) -> "PlaceUpdate":
        if len(self.model_fields_set & {"latitude", "longitude"}) == 1:
            raise ValueError("`latitude` and `longitude` must be given together")
        return self


class UserSearchQuery(BaseModel):
    """A page of a search."""

    model_config = ConfigDict(extra="forbid")

    text: Text = Field("", description="Matches a part of an id or, for places, of a name, category or kind.")
    k: int = Field(50, ge=1, le=MAX_PAGE_SIZE, description="The number of results.")
    offset: int = Field(0, ge=0, lt=2**31, description="The number of results to skip.")


class PlaceSearchQuery(UserSearchQuery):
    """A page of a search of the places."""

    model_config = ConfigDict(json_schema_extra=constraints.add_query_constraints)

    bbox: BoundingBox | None = Field(None, description="Only places within WEST,SOUTH,EAST,NORTH.")


class CheckinKey(BaseModel):
    """Identifies one check-in."""

    model_config = ConfigDict(extra="forbid")

    user_id: StoredId
    poi_id: StoredId
    timestamp: Text = Field(description="As it was posted, or as the user's check-ins give it.")


def _validate_query_limits(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    if len(items) > MAX_LIST_LENGTH:
        raise ValueError(f"must have at most {MAX_LIST_LENGTH} items; got {len(items)}")
    for item in items:
        if isinstance(item, str) and len(validate_text(item)) > MAX_TEXT_LENGTH:
            raise ValueError(f"must have at most {MAX_TEXT_LENGTH} characters; got {len(item)}")
    return value


def _create_http_query_model(name: str, operation: Any) -> type[BaseModel]:
    """Return the service's options for `operation`, with the limits and defaults of HTTP."""
    base = create_query_model(operation)
    overrides: dict[str, Any] = {
        "k": (int, Field(10, ge=1, le=MAX_K, description="The number of results.")),
        "at": (str, Field("now", description="`now`, or a time: the user's local time unless it has an offset.")),
    }
    fields = {field: definition for field, definition in overrides.items() if field in base.model_fields}
    validators: dict[str, Any] = {"validate_limits": field_validator("*")(_validate_query_limits)}
    config = {"json_schema_extra": constraints.add_query_constraints}
    return create_model(name, __base__=base, __validators__=validators, __cls_kwargs__=config, **fields)


NextQuery = _create_http_query_model("NextQuery", "recommend")
SuggestionsQuery = _create_http_query_model("SuggestionsQuery", "suggest")
PlanQuery = _create_http_query_model("PlanQuery", "plan")
SimilarQuery = _create_http_query_model("SimilarQuery", "similar")
AudienceQuery = AudienceOptions


class LocateQuery(BaseModel):
    """A reported position."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, json_schema_extra=constraints.add_query_constraints)

    near: Position = Field(description="The position, as LAT,LON. Required.")
    accuracy_m: float = Field(
        DEFAULT_ACCURACY_M, ge=0, le=MAX_ACCURACY_M, description="The standard deviation of its error on each axis."
    )
    at: Text = Field("now", description="`now`, or a time: local unless it has an offset.")
    k: int = Field(10, ge=1, le=MAX_K, description="The number of results.")
