"""A heuristic with nothing to learn: the user's visited places first, then those that are popular and near."""

import tensorflow as tf

from poirec_tf.data.arrays import DAY
from poirec_tf.data.interactions import Interactions
from poirec_tf.inputs.history import History
from poirec_tf.inputs.tf_ops import to_float
from poirec_tf.models.base import Model, RequestScope, ScoredCandidates
from poirec_tf.models.nearby import PopularAndNear
from poirec_tf.utils.settings import Settings


class Counting(Model[Settings]):
    """Scores a visited place by its visits, each of which counts 1 / (1 + its age in weeks)."""

    shortlists = True

    def __init__(self, settings: Settings, interactions: Interactions) -> None:
        super().__init__(settings, interactions)
        self.nearby = PopularAndNear(interactions.catalogue)

    def score(self, history: History, scope: RequestScope) -> ScoredCandidates:
        """Give visited places positive scores, and unvisited ones negative scores."""
        visits = history.visits
        age_weeks = to_float(visits.time[:, :1] - visits.time) / (7 * DAY)
        visited_scores = history.group_visits().reduce_visits(tf.math.unsorted_segment_sum, 1 / (1 + age_weeks))
        nearby_scores, nearby_places = self.nearby.search_unvisited(self.places, history, scope.k, scope)
        return ScoredCandidates(
            scores=tf.concat([visited_scores, -1 / (1e-6 + nearby_scores)], axis=1),
            keys=tf.concat([history.visited.key, nearby_places], axis=1),
        )
