"""The Python API's list methods, which wrap the service's results in DataFrames."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from poirec_tf.data.feedback import Feedback, FeedbackInput, parse_feedback
from poirec_tf.data.io.sources import Source
from poirec_tf.errors import PoirecError
from poirec_tf.graph.signatures import Tensors
from poirec_tf.inference.audience import AudienceMember
from poirec_tf.inference.audience_options import DEFAULT_AUDIENCE_SIZE, DEFAULT_DAYS, parse_audience_options
from poirec_tf.inference.checkin_source import ANONYMOUS_USER, EMPTY_SOURCE, Data, load_source
from poirec_tf.inference.options import DEFAULT_K, Operation, parse_options, to_strings
from poirec_tf.inference.results import Result, ResultList
from poirec_tf.inference.service import RecommendationService, format_unknown_ids
from poirec_tf.utils.logging import log

if TYPE_CHECKING:
    from poirec_tf.data.traces.stays import StaySettings

ROWS_PER_FRAME = 100_000

# pandas 3 has a string dtype, where pandas 2 uses object.
_STRING = pd.Series([""]).dtype
_RECOMMEND_COLUMNS: dict[str, Any] = {
    "user_id": _STRING,
    "rank": np.dtype(np.int64),
    "poi_id": _STRING,
    "name": _STRING,
    "category": _STRING,
    "score": np.dtype(np.float32),
    "distance_km": np.dtype(float),
    "is_new": np.dtype(bool),
    "reason": _STRING,
    "latitude": np.dtype(float),
    "longitude": np.dtype(float),
}
_SUGGEST_COLUMNS = _RECOMMEND_COLUMNS | {
    "score": np.dtype(float),
    "kind": _STRING,
    "price": np.dtype(float),
    "rating": np.dtype(float),
    "opening_hours": _STRING,
    "reason_code": _STRING,
    "reason_facts": np.dtype(object),
}
# The dtype of each column of each operation. None lets pandas infer a time's zone.
_COLUMNS: dict[Operation, dict[str, Any]] = {
    "recommend": _RECOMMEND_COLUMNS,
    "suggest": _SUGGEST_COLUMNS | {"is_promoted": np.dtype(bool)},
    "similar": {name: dtype for name, dtype in _SUGGEST_COLUMNS.items() if name not in ("user_id", "is_new")},
    "plan": _SUGGEST_COLUMNS | {"arrive": None, "leave": None, "travel_minutes": np.dtype(np.int64)},
}
_COLUMN_INDEXES = {operation: pd.Index(list(columns)) for operation, columns in _COLUMNS.items()}


class DataFrameApi(ABC):
    """The methods that `Recommender` and `Client` share. Each raises `PoirecError` for an invalid argument."""

    @property
    @abstractmethod
    def service(self) -> RecommendationService:
        """The service that answers the next call."""

    @property
    def places(self) -> int:
        """See `Backend.places`."""
        return self.service.backend.places

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        """Run a signature on NumPy arrays."""
        return self.service.backend.run(signature, inputs)

    def search(self, inputs: Tensors) -> Tensors:
        """Run the `search` signature on NumPy arrays."""
        return self.run("search", inputs)

    def recommend(
        self,
        history: Data | None = None,
        k: int = DEFAULT_K,
        *,
        users: str | Iterable[str] | None = None,
        at: str | datetime | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Predict the most likely next places of each user of `history`.

        Args:
          history: Check-ins in any form that `read_checkins` takes, or its result, which is indexed only once. None
            stands for one user without a history.
          k: The number of places for each user.
          users: Only these users.
          at: The time of the next visit: "now", or a time, which is local unless it has an offset. Later check-ins
            are ignored, and the other users' earlier ones are the live activity.
          options: `near`, `radius_km`, `new_only`, `categories`, `include` and `exclude`, as in `RequestOptions`.

        Returns:
          The columns `user_id, rank, poi_id, name, category, score, distance_km, is_new, reason, latitude, longitude`.
        """
        request_options = parse_options("recommend", k=k, at=at, **options)
        source = load_source(history)
        user_ids = source.select_users(None if users is None else to_strings(users))
        return to_frame("recommend", self.service.recommend_for_users(source, user_ids, request_options))

    def suggest(
        self,
        history: Data | None = None,
        k: int = DEFAULT_K,
        *,
        users: str | Iterable[str] | None = None,
        at: str | datetime | None = None,
        feedback: FeedbackInput | None = None,
        interests: str | Iterable[str] | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """List open destinations near each user of `history`, with diverse categories.

        Args:
          history, k, users, at: As in `recommend`. Opening hours apply only if `at` is given.
          feedback: Rows of `poi_id` and `event` (click, save, dislike or rating), and optionally `rating`, `user_id`
            and `timestamp`. They add to the feedback in `history`, if that is an event log.
          interests: Kinds or categories. They apply to every user, and weigh less as a history grows.
          options: Those of `recommend`, and `kinds`, `exclude_categories`, `max_price`, `min_rating` and `novelty`.
            Categories match as whole words, in any case.

        Returns:
          The columns of `recommend`, and `kind, price, rating, opening_hours, reason_code, reason_facts,
          is_promoted`.
        """
        request_options = parse_options("suggest", k=k, at=at, **options)
        source = load_source(history)
        requested_ids = None if users is None else to_strings(users)
        if feedback is not None or interests is not None:
            interests = () if interests is None else to_strings(interests)
            self.service.validate_interests(interests)
            events = parse_feedback(() if feedback is None else feedback, requested_ids or source.user_ids)
            if source.user_ids == [ANONYMOUS_USER] and requested_ids is None:
                events = _assign_to_anonymous_user(events)
            source = source.add_preferences(events, interests)
        user_ids = source.select_users(requested_ids)
        return to_frame("suggest", self.service.suggest_for_users(source, user_ids, request_options))

    def similar(self, poi_id: str, k: int = DEFAULT_K, **options: Any) -> pd.DataFrame:
        """List places of the same kind as `poi_id` that are near it or share its visitors.

        Args:
          options: The filters of `suggest`. `radius_km` is measured from the place, or from `near` if it is given.

        Returns:
          The columns of `suggest`, without `user_id` and `is_new`.
        """
        request_options = parse_options("similar", k=k, **options)
        return to_frame("similar", [self.service.similar(EMPTY_SOURCE, str(poi_id), request_options)])

    def plan(
        self, history: Data | None = None, *, user: str | None = None, at: str | datetime = "now", **options: Any
    ) -> pd.DataFrame:
        """Plan an itinerary that starts at `near`, or else at the user's last check-in.

        Args:
          history, at: As in `recommend`.
          user: Required if `history` has several users.
          options: One of `hours` and `stops`; `by`, which is "foot" or "car"; and the filters of `suggest`.

        Returns:
          The columns of `suggest`, and `arrive, leave, travel_minutes`. `distance_km` is the length of each leg.
        """
        request_options = parse_options("plan", at=at, **options)
        source = load_source(history)
        user_ids = source.select_users(None if user is None else to_strings(user))
        if len(user_ids) != 1:
            raise PoirecError(f"A plan is for one user, so `user` must name one; got {len(user_ids):,} users.")
        return to_frame("plan", [self.service.plan(source, user_ids[0], request_options)])

    def locate(
        self,
        history: Data | None = None,
        k: int = DEFAULT_K,
        *,
        near: str | Sequence[float],
        users: str | Iterable[str] | None = None,
        accuracy_m: float | None = None,
        at: str | datetime | None = None,
    ) -> pd.DataFrame:
        """List the places that each user of `history` may be at, given the reported position `near`.

        Args:
          history, k, users, at: As in `recommend`.
          accuracy_m: The standard deviation of the position's error on each axis. Defaults to 30.

        Returns:
          The columns of `recommend`. `score` is a probability, and a user's scores sum to less than 1.
        """
        options = parse_options("recommend", k=k, at=at, near=near)
        source = load_source(history)
        user_ids = source.select_users(None if users is None else to_strings(users))
        return to_frame("recommend", self.service.locate_users(source, user_ids, options, accuracy_m))

    def detect_visits(
        self,
        points: Source | Sequence[Source],
        places: Source | None = None,
        *,
        history: Data | None = None,
        settings: "StaySettings | None" = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Run `poirec_tf.detect_visits`, and match each stay through `locate`.

        Args:
          points, settings, **options: As in `poirec_tf.detect_visits`.
          places: A table that adds to the model's places, or closes or hides some of them.
          history: The users' own check-ins. Those before a stay personalize its prior.
        """
        from poirec_tf.data.traces.api import detect_visits, read_listed_places  # No other method needs these.
        from poirec_tf.inference.stay_locator import create_model_locator

        listed = None if places is None else read_listed_places(places, options)
        locate = create_model_locator(self.service, load_source(history), listed)
        return detect_visits(points, settings=settings, locate=locate, **options)

    def audience(
        self,
        history: Data,
        poi_id: str,
        k: int = DEFAULT_AUDIENCE_SIZE,
        *,
        at: str | datetime | None = None,
        days: float = DEFAULT_DAYS,
        new_only: bool = False,
    ) -> pd.DataFrame:
        """Rank the users of `history` by how likely they are to visit a place in the `days` after `at`.

        Args:
          poi_id: A public place of the model, or of the places table that `history` was read with.
          at: Defaults to the time of the latest check-in.
          new_only: Exclude the users who have visited the place in the past year.

        Returns:
          The columns `user_id, rank, score`.
        """
        options = parse_audience_options(k=k, at=at, days=days, new_only=new_only)
        return to_audience_frame(self.service.audience(load_source(history), str(poi_id), options))


def to_audience_frame(members: Sequence[AudienceMember]) -> pd.DataFrame:
    """Return an audience as a DataFrame."""
    frame = pd.DataFrame(members, columns=AudienceMember._fields)
    return frame.astype({"user_id": _STRING, "rank": np.int64, "score": float})


def _assign_to_anonymous_user(events: Sequence[Feedback]) -> list[Feedback]:
    user_count = len({event.user_id for event in events} - {ANONYMOUS_USER})
    if user_count > 1:
        raise PoirecError(f"`history` names no user, so `users` must select from the {user_count} of `feedback`.")
    return [event._replace(user_id=ANONYMOUS_USER) for event in events]


def iter_frames(operation: Operation, result_lists: Iterable[ResultList]) -> Iterator[pd.DataFrame]:
    """Yield the results as one or more DataFrames of about `ROWS_PER_FRAME` rows. Logs unknown `include` ids once."""
    user_ids: list[str] = []
    results: list[Result] = []
    for index, result_list in enumerate(result_lists):
        if index == 0 and result_list.unknown_ids:
            log.warning(format_unknown_ids(result_list.unknown_ids))
        if len(results) >= ROWS_PER_FRAME and result_list.results:
            yield _build_frame(operation, user_ids, results)
            user_ids = []
            results = []
        user_ids += [result_list.user_id] * len(result_list.results)
        results += result_list.results
    yield _build_frame(operation, user_ids, results)


def to_frame(operation: Operation, result_lists: Iterable[ResultList]) -> pd.DataFrame:
    """Return the results as one DataFrame with the columns of `operation`."""
    frames = list(iter_frames(operation, result_lists))
    return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)


def _build_frame(operation: Operation, user_ids: Sequence[str], results: Sequence[Result]) -> pd.DataFrame:
    values: dict[str, Sequence[Any]] = dict(zip(Result._fields, zip(*results, strict=True), strict=False))
    values["user_id"] = user_ids
    columns = [_build_column(values.get(name, ()), dtype) for name, dtype in _COLUMNS[operation].items()]
    # For a short list, indexing the column names would take as long as the rest of the constructor.
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    frame.columns = _COLUMN_INDEXES[operation].view()
    return frame


def _build_column(values: Sequence[Any], dtype: Any) -> Any:
    if dtype is None:
        return list(values)
    if isinstance(dtype, np.dtype):
        return np.array(values, dtype)
    return dtype.__from_arrow__(pa.array(values, pa.large_string()))
