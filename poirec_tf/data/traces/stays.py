"""Incremental stay detection for one user, in bounded memory.

Points pass through a reorder buffer and an outlier filter. Consecutive points near their own centroid then form a
segment, and a segment that lasts long enough is a stay. Every step sees each point once and in time order, so the
stays do not depend on how the points were batched.
"""

import copy
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, TypeAdapter

from poirec_tf.data.arrays import HOUR, Array
from poirec_tf.data.geo import to_coordinates, to_points
from poirec_tf.data.traces.points import POINT_DTYPE, mark_valid_points, sort_and_deduplicate
from poirec_tf.utils.settings import Settings

# A stay's position is the median of an evenly spaced sample of at most this many of its points.
MAX_POSITION_SAMPLES = 128
# GPS errors are correlated in time, so a stay's points are worth at most this many independent ones.
MAX_INDEPENDENT_POINTS = 4
# An inaccurate point stays in its segment within this multiple of its accuracy, up to this multiple of the radius.
ACCURACY_TOLERANCE = 3.0
MAX_RADIUS_FACTOR = 1.5
# Travel is deducted from the time between a segment and the next point. After a segment of this many points, a long
# interval suggests a loss of signal indoors, so only a drive is deducted. After fewer, it may be the sampling rate.
MIN_POINTS_BEFORE_SIGNAL_LOSS = 5
DRIVING_SPEED_MPS = 20.0
WALKING_SPEED_MPS = 1.0


class StaySettings(Settings):
    """The thresholds of stay detection."""

    radius_m: float = Field(100, gt=0, description="How far a stay's points may be from their centroid.")
    min_seconds: int = Field(300, gt=0, description="The shortest stay.")
    max_accuracy_m: float = Field(200, gt=0, description="Points with a larger reported error are dropped.")
    max_speed_mps: float = Field(350, gt=0, description="A point reached and left faster than this is dropped.")
    max_gap_seconds: int = Field(12 * HOUR, ge=0, description="The longest loss of signal within one stay.")
    max_exit_gap_seconds: int = Field(
        900, ge=0, description="The longest loss of signal before a departure that counts toward the stay."
    )
    deduct_travel: bool = Field(True, description="Whether the time needed to reach the next point is not counted.")
    merge_seconds: int = Field(300, ge=0, description="A return within this time continues a stay.")
    max_delay_seconds: int = Field(HOUR, ge=0, description="How far behind the newest point another may arrive.")


class Stay(NamedTuple):
    """A period spent at one position. Times are Unix seconds, and `accuracy_m` is the position's error on each axis."""

    time: int
    end_time: int
    latitude: float
    longitude: float
    accuracy_m: float


@dataclass
class PointCounts:
    """How many points a detector has received, and how many it has dropped for each reason."""

    received: int = 0
    invalid: int = 0
    inaccurate: int = 0
    late_or_duplicate: int = 0
    outliers: int = 0


@dataclass(slots=True)
class _Segment:
    """Consecutive points near one position. Coordinates are Cartesian, in metres."""

    start: int
    end: int
    x: float  # The centroid.
    y: float
    z: float
    point_count: int = 0
    accuracy_sum: float = 0.0
    sample_stride: int = 1
    samples: list[tuple[float, float, float]] = field(default_factory=list)

    def add_point(self, time: int, x: float, y: float, z: float, accuracy_m: float) -> None:
        if self.point_count % self.sample_stride == 0:
            self.samples.append((x, y, z))
            if len(self.samples) > MAX_POSITION_SAMPLES:
                self._halve_samples()
        self.point_count = point_count = self.point_count + 1
        self.end = time
        self.accuracy_sum += accuracy_m
        self.x += (x - self.x) / point_count
        self.y += (y - self.y) / point_count
        self.z += (z - self.z) / point_count

    def merge_segment(self, later: "_Segment") -> None:
        """Extend this segment by a later one. The centroid stays, so that merges cannot drift along a street."""
        while self.sample_stride < later.sample_stride:
            self._halve_samples()
        self.samples += later.samples[:: self.sample_stride // later.sample_stride]
        while len(self.samples) > MAX_POSITION_SAMPLES:
            self._halve_samples()
        self.end = later.end
        self.point_count += later.point_count
        self.accuracy_sum += later.accuracy_sum

    def measure_distance(self, x: float, y: float, z: float) -> float:
        return math.hypot(x - self.x, y - self.y, z - self.z)

    def to_stay(self) -> Stay:
        latitude, longitude = to_coordinates(np.median(self.samples, axis=0))
        mean_accuracy_m = self.accuracy_sum / self.point_count
        accuracy_m = mean_accuracy_m / math.sqrt(min(self.point_count, MAX_INDEPENDENT_POINTS))
        return Stay(self.start, self.end, round(float(latitude), 6), round(float(longitude), 6), accuracy_m)

    def _halve_samples(self) -> None:
        self.samples = self.samples[::2]
        self.sample_stride *= 2


@dataclass
class _DetectorState:
    """Everything that a detector remembers between batches, other than its buffer.

    Attributes:
      settled_time: The time of the newest point whose order is final. A point at or before it is late.
      has_context: Whether the buffer's first point was processed already, and is kept only for the outlier filter.
      segment: The segment that the next point may extend.
      open_stay: The last segment that was long enough, while a return could still extend it.
    """

    settled_time: int = 0
    has_context: bool = False
    segment: _Segment | None = None
    open_stay: _Segment | None = None
    counts: PointCounts = field(default_factory=PointCounts)


_SAVED_STATE = TypeAdapter(tuple[_DetectorState, list[tuple[int, float, float, float]]])


class StayDetector:
    """Finds one user's stays as their points arrive.

    The stays are the same for any batching, order or repetition of the points, provided that no point first arrives
    after one that is more than `max_delay_seconds` newer. A point that is later than that may be dropped.

    Args:
      start_after: Points at or before this Unix time are dropped as late.
    """

    def __init__(self, settings: StaySettings | None = None, start_after: int = 0) -> None:
        self.settings = settings or StaySettings()
        self._state = _DetectorState(settled_time=start_after)
        self._buffer = np.empty(0, POINT_DTYPE)

    @property
    def counts(self) -> PointCounts:
        """The numbers of points received and dropped so far."""
        return self._state.counts

    def get_last_time(self) -> int:
        """Return the Unix time of the newest usable point, or `start_after` if there is none."""
        return int(self._buffer["time"].max(initial=self._state.settled_time))

    def add_points(self, points: Array) -> list[Stay]:
        """Take a batch from `create_points`, in any order, and return the stays that it closes, in time order."""
        self._buffer_points(points)
        if not len(self._buffer):
            return []
        watermark = self._buffer["time"][-1] - self.settings.max_delay_seconds
        settled_count = int(np.searchsorted(self._buffer["time"], watermark))
        # The outlier filter needs each point's successor, so the last settled point waits.
        processed_count = settled_count - 1
        if processed_count <= self._state.has_context:
            return []
        stays = self._process_buffer(processed_count)
        self._state.settled_time = int(self._buffer["time"][processed_count])
        self._state.has_context = True
        self._buffer = self._buffer[processed_count - 1 :].copy()
        return stays

    def finish_trace(self) -> list[Stay]:
        """Process the buffered points, and return the remaining stays. The detector must not be used afterwards."""
        stays = self._process_buffer(len(self._buffer))
        if self._state.segment is not None:
            stays += self._close_segment(self._state.segment)
        if self._state.open_stay is not None:
            stays.append(self._state.open_stay.to_stay())
        return stays

    def get_open_stays(self) -> list[Stay]:
        """Return what `finish_trace` would. The detector is unchanged, and can take more points."""
        return copy.deepcopy(self).finish_trace()

    def dump_state(self) -> str:
        """Return the state as JSON. It holds the buffered points and a sample of those of the open stay."""
        buffered_points: list[Any] = self._buffer.tolist()
        return _SAVED_STATE.dump_json((self._state, buffered_points)).decode()

    @classmethod
    def from_state(cls, state: str, settings: StaySettings | None = None) -> "StayDetector":
        """Restore a detector from `dump_state`."""
        detector = cls(settings)
        detector._state, buffered_points = _SAVED_STATE.validate_json(state)
        detector._buffer = np.array(buffered_points, POINT_DTYPE)
        return detector

    def _buffer_points(self, points: Array) -> None:
        is_valid = mark_valid_points(points)
        is_usable = is_valid & (points["accuracy_m"] <= self.settings.max_accuracy_m)
        new_points = points[is_usable & (points["time"] > self._state.settled_time)]
        previous_size = len(self._buffer)
        self._buffer = sort_and_deduplicate(np.concatenate([self._buffer, new_points]))

        self.counts.received += len(points)
        self.counts.invalid += int((~is_valid).sum())
        self.counts.inaccurate += int((is_valid & ~is_usable).sum())
        self.counts.late_or_duplicate += int(is_usable.sum()) - (len(self._buffer) - previous_size)

    def _process_buffer(self, end: int) -> list[Stay]:
        """Filter the unprocessed points before index `end`, and add them to segments."""
        points = self._buffer[: end + 1]
        positions = 1000 * to_points(points["latitude"], points["longitude"])
        rows = np.arange(int(self._state.has_context), end)
        is_outlier = self._mark_outliers(points["time"], positions)[rows]
        self.counts.outliers += int(is_outlier.sum())
        rows = rows[~is_outlier]
        return self._segment_points(points["time"][rows], positions[rows], points["accuracy_m"][rows])

    def _mark_outliers(self, time: Array, positions: Array) -> Array:
        """Mark each point that is impossibly far from both neighbours, or is a brief jump between two close ones."""
        settings = self.settings
        step_m = np.linalg.norm(np.diff(positions, axis=0), axis=1)
        is_too_fast = step_m > settings.max_speed_mps * np.diff(time)
        is_far = step_m >= settings.radius_m
        neighbor_distance_m = np.linalg.norm(positions[2:] - positions[:-2], axis=1)
        is_brief = time[2:] - time[:-2] <= settings.merge_seconds
        is_jump = is_far[:-1] & is_far[1:] & is_brief & (neighbor_distance_m < settings.radius_m)
        is_outlier = np.zeros(len(time), bool)
        is_outlier[1:-1] = is_jump | (is_too_fast[:-1] & is_too_fast[1:])
        return is_outlier

    def _segment_points(self, times: Array, positions: Array, accuracies: Array) -> list[Stay]:
        radius_m = self.settings.radius_m
        tolerances = np.clip(ACCURACY_TOLERANCE * accuracies, radius_m, MAX_RADIUS_FACTOR * radius_m)
        columns = (times, *positions.T, accuracies, tolerances)
        max_gap_seconds = self.settings.max_gap_seconds
        segment = self._state.segment
        stays = []
        for time, x, y, z, accuracy_m, tolerance_m in zip(*(column.tolist() for column in columns), strict=True):
            if segment is None:
                segment = _Segment(time, time, x, y, z)
            distance_m = segment.measure_distance(x, y, z)
            if distance_m >= tolerance_m or time - segment.end > max_gap_seconds:
                segment.end += self._estimate_unobserved_seconds(segment, time, distance_m)
                stays += self._close_segment(segment)
                segment = _Segment(time, time, x, y, z)
            segment.add_point(time, x, y, z, accuracy_m)
        self._state.segment = segment
        return stays

    def _estimate_unobserved_seconds(self, segment: _Segment, next_time: int, distance_m: float) -> int:
        """Estimate how long the user remained after a segment's last point, given the next point."""
        gap_seconds = next_time - segment.end
        if gap_seconds > self.settings.max_exit_gap_seconds:
            return 0
        if not self.settings.deduct_travel:
            return gap_seconds
        speed_mps = DRIVING_SPEED_MPS if segment.point_count >= MIN_POINTS_BEFORE_SIGNAL_LOSS else WALKING_SPEED_MPS
        return max(int(gap_seconds - distance_m / speed_mps), 0)

    def _close_segment(self, segment: _Segment) -> list[Stay]:
        """Merge a finished segment into the open stay, or let it replace that stay. Return a stay that this closes."""
        settings = self.settings
        open_stay = self._state.open_stay
        is_stay = segment.end - segment.start >= settings.min_seconds
        if open_stay is not None and segment.start - open_stay.end <= settings.merge_seconds:
            if open_stay.measure_distance(segment.x, segment.y, segment.z) < settings.radius_m:
                open_stay.merge_segment(segment)
                return []
            if not is_stay:
                return []
        self._state.open_stay = segment if is_stay else None
        return [] if open_stay is None else [open_stay.to_stay()]
