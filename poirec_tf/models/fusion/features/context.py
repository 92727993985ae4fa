"""What is known of a batch of queries before any candidate is chosen."""

import tensorflow as tf

from poirec_tf.inputs.catalogue_tables import CatalogueTables
from poirec_tf.inputs.geo_ops import is_located
from poirec_tf.inputs.history import History
from poirec_tf.inputs.tf_ops import gather_columns, to_float
from poirec_tf.models.fusion.features.links import collect_links, select_anchors
from poirec_tf.models.fusion.features.transforms import to_log_hours
from poirec_tf.models.fusion.features.visited_places import aggregate_visits
from poirec_tf.models.fusion.place_profiles import PlaceProfiles


class QueryContext:
    """Intermediate values that the features and candidate generation share.

    Attributes:
      visited_index: `[B, U]` the catalogue indices of the visited places, or 0.
      statistics, totals: the history's kernel sums.
      has_history, is_stated, is_located: `[B, 1]` flags, as float32.
      last_time, last_local: `[B, 1]` of the last check-in.
      log_gap: `[B, 1]` log hours from the last check-in to the request's time; 0 without a history.
      second_last_point: `[B, 3]`.
      live_totals: `[B, windows]` the live counts, summed over places.
    """

    def __init__(self, history: History, places: CatalogueTables, profiles: PlaceProfiles) -> None:
        self.history = history
        self.places = places
        self.profiles = profiles
        visits = history.visits
        self.visited_index = places.to_indices(history.visited.key)
        self.statistics, self.totals = aggregate_visits(history)
        self.has_history = to_float(visits.is_valid[:, :1])
        self.is_stated = tf.expand_dims(to_float(history.is_stated), 1)
        self.is_located = tf.expand_dims(to_float(is_located(history.here)), 1)
        self.last_time = visits.time[:, :1]
        self.last_local = visits.local[:, :1]
        self.now = tf.expand_dims(history.now, 1)
        self.now_local = tf.expand_dims(history.now_local, 1)
        self.log_gap = self.has_history * to_log_hours(self.now - self.last_time)
        self.second_last_point = gather_columns(history.visited.point, visits.column[:, 1])
        self.live_totals = tf.reduce_sum(history.live.user_counts, axis=1)
        self.anchors = select_anchors(self.statistics, self.visited_index, history.visited.point)
        self.links = collect_links(self.anchors, history.live, profiles)
