"""The blocking work behind the app's routes, apart from HTTP. Each method returns a reply of `reply_schemas`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from poirec_tf.data.arrays import LATEST_TIME
from poirec_tf.errors import NotFoundError, PoirecError
from poirec_tf.inference.audience_options import AudienceOptions
from poirec_tf.inference.options import parse_options
from poirec_tf.inference.results import ResultList
from poirec_tf.inference.service import RecommendationService
from poirec_tf.inference.user_context import UserContext, load_user_context, parse_request_time
from poirec_tf.server.audience_source import StoreAudienceSource, create_scorer_cache
from poirec_tf.server.catalogue import Catalogue
from poirec_tf.server.checkins import (
    build_stored_events,
    find_checkin_time,
    format_checkin,
    validate_coordinate_order,
)
from poirec_tf.server.experiment import Experiment, Variant
from poirec_tf.server.health import HealthMonitor
from poirec_tf.server.impression_log import FLUSH_INTERVAL_SECONDS, ImpressionLog, create_list_id
from poirec_tf.server.locations import LocationRecorder
from poirec_tf.server.model_provider import LocalModelProvider, ModelProvider, NoModelError
from poirec_tf.server.periodic import PeriodicTask
from poirec_tf.server.place_lookup import PlaceLookup
from poirec_tf.server.responses import STORE_ERRORS
from poirec_tf.server.schema_constraints import MAX_TEXT_LENGTH
from poirec_tf.server.schemas import Checkin, CheckinKey, Event, LocateQuery, Location, PlaceUpdate, UserUpdate
from poirec_tf.storage.history_source import StoreHistorySource
from poirec_tf.storage.impressions import Impression
from poirec_tf.storage.records import MAX_ID_BYTES, StoredPlace, validate_id
from poirec_tf.storage.store import Store
from poirec_tf.utils.logging import log

DEFAULT_PLAN_HOURS = 3.0
EXPIRY_INTERVAL_SECONDS = 60
JsonObject = dict[str, Any]


class AppOperations:
    """Connects the store and the recommendation service. Thread-safe."""

    def __init__(
        self, store: Store, models: ModelProvider, health: HealthMonitor, experiment: Experiment | None = None
    ) -> None:
        self._store = store
        self._models = models
        self._health = health
        self._experiment = experiment
        self._history_source = StoreHistorySource(store)
        self._place_lookup = PlaceLookup(store, models)
        self._location_recorder = LocationRecorder(store, models, self._history_source)
        self._impression_log = ImpressionLog(store.impressions)
        self._scorer_cache = create_scorer_cache(store)
        self.catalogue = Catalogue(store, models, self._place_lookup)
        variants = experiment.variants if experiment else []
        self._variant_models = {
            variant.name: LocalModelProvider(variant.export_dir) for variant in variants if variant.export_dir
        }
        if experiment:
            store.impressions.register_experiment(
                experiment.name, {variant.name: variant.share for variant in variants}
            )

    @contextmanager
    def run_background_tasks(self) -> Iterator[None]:
        """Write and expire impressions, close idle traces, and follow the variants' exports, until the block ends."""
        with ExitStack() as stack:
            stack.callback(self._flush_at_shutdown)
            stack.enter_context(PeriodicTask("write-impressions", self.flush_impressions, FLUSH_INTERVAL_SECONDS))
            delete_expired = self._store.impressions.delete_expired_impressions
            stack.enter_context(PeriodicTask("expire-impressions", delete_expired, EXPIRY_INTERVAL_SECONDS))
            close_traces = self._store.traces.close_idle_traces
            stack.enter_context(PeriodicTask("close-traces", close_traces, EXPIRY_INTERVAL_SECONDS))
            for models in self._variant_models.values():
                stack.enter_context(models.watch_versions())
            yield

    def flush_impressions(self) -> None:
        """Write the impressions that this process has queued."""
        self._impression_log.flush()

    def predict_next_places(self, user_id: str, query: BaseModel, is_preview: bool = False) -> JsonObject:
        """Run the service's `recommend`. A preview logs no impression, here and in the other list methods."""
        options = parse_options("recommend", **dict(query))
        variant = self._assign_variant(user_id)
        with self._history_source.open_request() as source:
            results = self._get_service(variant).recommend(source, user_id, options)
        return self._finish_list("next", results, variant, is_preview)

    def suggest_places(self, user_id: str, query: BaseModel, is_preview: bool = False) -> JsonObject:
        """Run the service's `suggest`, with the options of the user's variant where the query sets none."""
        variant = self._assign_variant(user_id)
        values = dict(query)
        if variant:
            values |= {name: value for name, value in variant.options.items() if name not in query.model_fields_set}
        options = parse_options("suggest", **values)
        with self._history_source.open_request() as source:
            results = self._get_service(variant).suggest(source, user_id, options)
        return self._finish_list("suggestions", results, variant, is_preview)

    def plan_outing(self, user_id: str, query: BaseModel, is_preview: bool = False) -> JsonObject:
        """Run the service's `plan`, for `DEFAULT_PLAN_HOURS` if the query has neither `hours` nor `stops`."""
        values = dict(query)
        if values["hours"] is None and values["stops"] is None:
            values["hours"] = DEFAULT_PLAN_HOURS
        options = parse_options("plan", **values)
        variant = self._assign_variant(user_id)
        with self._history_source.open_request() as source:
            results = self._get_service(variant).plan(source, user_id, options)
        return self._finish_list("plan", results, variant, is_preview)

    def find_similar_places(self, poi_id: str, query: BaseModel, is_preview: bool = False) -> JsonObject:
        """Run the service's `similar`."""
        options = parse_options("similar", **dict(query))
        with self._history_source.open_request() as source:
            results = self._models.get_service().similar(source, poi_id, options)
        return self._finish_list("similar", results, None, is_preview)

    def locate_user(self, user_id: str, query: LocateQuery, is_preview: bool = False) -> JsonObject:
        """Run the service's `locate_users`. The list is in no experiment, since the user is at the place already."""
        options = parse_options("recommend", near=query.near, at=query.at, k=query.k)
        with self._history_source.open_request() as source:
            (results,) = self._models.get_service().locate_users(source, [user_id], options, query.accuracy_m)
        return self._finish_list("locate", results, None, is_preview)

    def find_audience(self, poi_id: str, query: AudienceOptions, is_preview: bool = False) -> JsonObject:
        """Run the service's `audience`. A preview has no `at`, and may miss the latest check-ins."""
        service = self._models.get_service()
        source = StoreAudienceSource(
            self._store, self._place_lookup, poi_id, self._scorer_cache if is_preview else None
        )
        members = service.audience(source, poi_id, query)
        return {"results": [member._asdict() for member in members], "model_version": service.backend.version}

    def add_events(self, events: Sequence[Checkin]) -> JsonObject:
        """Store all of the check-ins and feedback, or raise PoirecError and store none."""
        rows = build_stored_events(events, self._store, self._place_lookup)
        list_ids = [event.list_id if isinstance(event, Event) else None for event in events]
        with self._health.monitor_write():
            stored_count = self._store.add_events(rows, list_ids)
        return {"stored": stored_count, "duplicates": len(rows) - stored_count}

    def add_locations(self, locations: Sequence[Location]) -> JsonObject:
        """Detect stays in GPS points, and store them as check-ins."""
        with self._health.monitor_write():
            return self._location_recorder.add_locations(locations)

    def put_user(self, user_id: str, update: UserUpdate) -> JsonObject:
        """Replace a user's interests, or raise PoirecError if the id is invalid or an interest is unknown."""
        _validate_new_id(user_id, "user_id")
        with suppress(NoModelError):  # Before the first model, no category is known.
            self._models.get_service().validate_interests(update.interests)
        with self._health.monitor_write():
            self._store.preferences.write_interests(user_id, update.interests)
        return {"user_id": user_id, "interests": update.interests}

    def list_checkins(self, user_id: str) -> JsonObject:
        """Return all of a user's check-ins."""
        return {"results": [format_checkin(checkin) for checkin in self._store.read_history(user_id)]}

    def load_user(self, user_id: str, at: str, near: tuple[float, float] | None) -> UserContext:
        """Return the history, time, position and preferences from which a list with these options starts."""
        with self._history_source.open_request() as source:
            user = load_user_context(source, user_id, parse_request_time(at), near)
            return replace(user, preferences=source.get_preferences(user_id))

    def has_user(self, user_id: str) -> bool:
        """Return whether the user has a check-in, feedback, interests or a trace."""
        preferences = self._store.preferences
        return bool(
            self._store.read_history(user_id, limit=1)
            or preferences.read_user_feedback(user_id)
            or preferences.read_interests(user_id)
            or self._store.traces.has_trace(user_id)
        )

    def delete_user(self, user_id: str) -> JsonObject:
        """Delete a user from the store and from this server's memory."""
        with self._health.monitor_write():
            deleted_count = self._store.delete_user(user_id)
        self._history_source.refresh_caches()
        self._scorer_cache.clear_value()
        return {"deleted": deleted_count}

    def delete_checkin(self, key: CheckinKey) -> JsonObject:
        """Delete one check-in, if it exists."""
        unix_time = find_checkin_time(key, self._store)
        with self._health.monitor_write():
            return {"deleted": self._store.delete_checkin(key.user_id, key.poi_id, unix_time)}

    def put_place(self, poi_id: str, update: PlaceUpdate) -> JsonObject:
        """Add a place or change some of its attributes.

        Raises:
          NotFoundError: The id is unknown and `update` has no position, so the call would have no effect.
          PoirecError: The id is new and invalid, or the coordinates appear to be swapped.
        """
        listed = self._store.read_places([poi_id]).get(poi_id)
        is_stored = listed is not None or self._store.has_checkins_at(poi_id)
        if not is_stored:
            _validate_new_id(poi_id, "poi_id")
        if update.latitude is not None and update.longitude is not None:
            position = (update.latitude, update.longitude)
            # The stored position may be the mistake that this call corrects, so it only serves to accept itself.
            if listed is None or position != (listed.latitude, listed.longitude):
                validate_coordinate_order(position, known_position=None)
        elif not is_stored and self._place_lookup.find_public_places([poi_id])[poi_id].position is None:
            raise NotFoundError("No place has this `poi_id`. To add a place, give its `latitude` and `longitude`.")
        with self._health.monitor_write():
            return _format_place(self._store.put_place(poi_id, update.model_dump(exclude_unset=True)))

    def check_health(self) -> JsonObject:
        """Query the store and the model's version, and report the problems that an operator must fix."""
        self._store.read_state()
        reply: JsonObject = {"status": "ok", "model_version": self._models.get_service().backend.version}
        if problems := self._health.list_problems():
            reply |= {"status": "degraded", "problems": problems}
        return reply

    def _assign_variant(self, user_id: str) -> Variant | None:
        return self._experiment.assign_variant(user_id) if self._experiment else None

    def _get_service(self, variant: Variant | None) -> RecommendationService:
        if variant and variant.export_dir:
            return self._variant_models[variant.name].get_service()
        return self._models.get_service()

    def _finish_list(
        self, list_name: str, results: ResultList, variant: Variant | None, is_preview: bool
    ) -> JsonObject:
        """Queue the list's impression, unless it is a preview, and return its reply."""
        list_id = create_list_id()
        reply = _format_list(results) | {"list_id": list_id}
        if variant:
            reply["variant"] = variant.name
        # PostgreSQL can't index a longer id, and no event can be posted for one.
        if is_preview or len(results.user_id.encode()) > MAX_ID_BYTES:
            return reply
        now = int(time.time())
        visit_times = self._history_source.get_history(results.user_id, LATEST_TIME).times
        impression = Impression(
            list_id=list_id,
            user_id=results.user_id,
            list_name=list_name,
            shown_at=now,
            credit_from=max(now, int(visit_times[-1]) + 1) if len(visit_times) else now,
            poi_ids=[result.poi_id for result in results.results],
            model_version=results.model_version,
            experiment=self._experiment.name if self._experiment and variant else None,
            variant=variant.name if variant else None,
        )
        self._impression_log.add_impression(impression)
        return reply

    def _flush_at_shutdown(self) -> None:
        try:
            self.flush_impressions()
        except STORE_ERRORS:
            log.warning("The last impressions are lost, because the store is not available.")


def _validate_new_id(identifier: str, parameter: str) -> None:
    if len(identifier) > MAX_TEXT_LENGTH:
        raise PoirecError(f"`{parameter}` must have at most {MAX_TEXT_LENGTH} characters; got {len(identifier)}")
    try:
        validate_id(identifier)
    except ValueError as error:
        raise PoirecError(f"`{parameter}` {error}") from None


def _format_list(results: ResultList) -> JsonObject:
    reply: JsonObject = {
        "results": [result.to_dict() for result in results.results],
        "model_version": results.model_version,
    }
    if results.unknown_ids:
        reply["unknown_ids"] = results.unknown_ids
    return reply


def _format_place(place: StoredPlace) -> JsonObject:
    return {name: value for name, value in place._asdict().items() if name != "amendment"}
