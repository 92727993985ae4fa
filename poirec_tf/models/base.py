"""The interface of a model: settings, scores, a loss and a search space."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import pandas as pd
import tensorflow as tf
import tf_keras
from pydantic import Field

from poirec_tf.data.interactions import Interactions
from poirec_tf.inputs.catalogue_tables import CatalogueTables, build_catalogue_arrays
from poirec_tf.inputs.datasets import Examples, ShardConfig
from poirec_tf.inputs.history import History
from poirec_tf.inputs.lookup_tables import Arrays, Table
from poirec_tf.layers.optimizers import LazyAdam
from poirec_tf.layers.rng import StatelessRng
from poirec_tf.utils.settings import Settings


class LearningSettings(Settings):
    """Settings of gradient descent. Each model overrides the defaults."""

    epochs: int = Field(30, ge=1, description="The maximum number of passes over the training rows.")
    patience: int = Field(3, ge=1, description="Without `anneal`: stop after this many epochs with no improvement.")
    batch_size: int = Field(1024, ge=1, description="Check-ins in each step.")
    min_steps: int = Field(40, ge=1, description="The minimum steps in an epoch. Small data gets smaller batches.")
    learning_rate: float = Field(0.003, gt=0)
    weight_decay: float = Field(0.0, ge=0, description="Decoupled from the gradient, as in AdamW.")
    anneal: bool = Field(False, description="Decay the learning rate to 0 over `epochs`, along a cosine.")

    def get_batch_size(self, row_count: int) -> int:
        """Return the batch size for `row_count` training rows."""
        return max(min(self.batch_size, row_count // self.min_steps), 1)


def override_default(settings: type[Settings], name: str, value: Any) -> Any:
    """Return the inherited field `name` with the default `value`, and the same constraints and description."""
    inherited = settings.model_fields[name]
    field = Field(value, description=inherited.description)
    field.metadata = inherited.metadata
    return field


class RequestScope(NamedTuple):
    """What a request holds besides its histories. A model that shortlists needs the filters to fill its shortlist."""

    is_unvisited_allowed: Callable[[tf.Tensor], tf.Tensor]  # applies the filters to [B, N] unvisited catalogue indices
    radius_km: tf.Tensor  # [B]; 0 means no limit
    # Returns the [B, I] catalogue indices that `include` names, padded with 0, and [B] whether it is given.
    lookup_included: Callable[[], tuple[tf.Tensor, tf.Tensor]]
    k: tf.Tensor  # [B]
    new_only: tf.Tensor  # [B]
    user_id: tf.Tensor  # [B]
    visited_ids: tf.Tensor  # [B, U] the ids of `History.visited`
    has_filter: tf.Tensor  # scalar: whether any query has a filter other than `new_only`


class ScoredCandidates(NamedTuple):
    """A model's scores, before the filters and the top-K selection."""

    scores: tf.Tensor  # [B, C]
    keys: tf.Tensor = None  # [B, C] as in `PlaceGrid`. If None, column c has key c.
    facts: Any = None  # a record of [B, C, ...] tensors, for `Model.explain_candidates`


S = TypeVar("S", bound=Settings)
L = TypeVar("L", bound=LearningSettings)


class Model(tf.Module, Generic[S]):
    """Scores places for a batch of histories.

    Attributes:
      probabilities: whether the scores are probabilities.
      uses_now, uses_live: whether it reads the request's time, and its live activity.
      shortlists: whether it scores a shortlist and not every place.
      recounts: whether it implements `recount` and the methods on saved parts, so that new data needs no training.
    """

    Settings: ClassVar[type[Settings]] = Settings
    probabilities: ClassVar[bool] = False
    uses_now: ClassVar[bool] = False
    uses_live: ClassVar[bool] = False
    shortlists: ClassVar[bool] = False
    recounts: ClassVar[bool] = False

    def __init__(self, settings: S, interactions: Interactions) -> None:
        super().__init__()
        self.settings = settings
        self.places = CatalogueTables(build_catalogue_arrays(interactions.catalogue, interactions.place_similarities))

    def score(self, history: History, scope: RequestScope) -> ScoredCandidates:
        """Score candidates for each query. It is traced into the exported graph."""
        raise NotImplementedError

    def explain_candidates(self, top: ScoredCandidates, visit_counts: tf.Tensor) -> tf.Tensor:
        """Return `[B, K]` reasons for the `top` candidates, given the user's `[B, K]` visits to each."""
        return tf.fill(tf.shape(visit_counts), "")

    def recount(self, interactions: Interactions) -> None:
        """Replace the catalogue and the statistics with those of `interactions`, and keep the weights."""
        raise NotImplementedError

    def get_count_tables(self) -> dict[str, Table]:
        """Return the tables that `recount` replaces, by name."""
        return dict(self.places.tables)

    def save_parts(self, output_directory: Path) -> None:
        """Write the files that an export needs in order to be updated, if any."""

    @classmethod
    def recount_parts(cls, parts_directory: Path, interactions: Interactions, output_directory: Path) -> Arrays:
        """Write the parts of an update, and return the new values of `get_count_tables`. Needs `recounts`."""
        raise NotImplementedError

    @classmethod
    def load_places_table(cls, parts_directory: Path, visited_ids: pd.Index) -> pd.DataFrame:
        """Return the places table behind saved parts, in the form of `Checkins.listed`. Needs `recounts`.

        Parts name no private place, so the table has only those that are among `visited_ids`.
        """
        raise NotImplementedError

    @classmethod
    def restore(cls, settings: Any, parts_directory: Path) -> "Model[Any]":
        """Rebuild the model from what `save_parts` wrote, with no check-ins. Needs `recounts`."""
        raise NotImplementedError

    def get_place_vectors(self) -> tf.Tensor | None:
        """Return `[places, dim]` vectors for TensorBoard's projector, or None."""
        return None

    @staticmethod
    def search_space(hp: Any) -> None:
        """Declare on KerasTuner's `hp` the settings that `tune` varies, under their own names."""


class LearnedModel(Model[L]):
    """A model with weights, fitted by gradient descent."""

    def build_examples(self, interactions: Interactions, shard_config: ShardConfig) -> Examples:
        """Build the stream of training batches."""
        raise NotImplementedError

    def losses(self, batch: Any, rng: StatelessRng) -> dict[str, tf.Tensor]:
        """Return named scalar losses for TensorBoard. The one named "total" is minimized."""
        raise NotImplementedError

    def create_optimizer(self, learning_rate: Any) -> tf_keras.optimizers.Optimizer:
        """Create the optimizer, for a constant rate or a Keras schedule."""
        return LazyAdam(learning_rate, self.settings.weight_decay)

    def get_extended_settings(self, row_count: int) -> L | None:
        """For pretrained weights, return the settings of an optional second fit on `row_count` training rows."""
        return None

    def refresh(self) -> None:
        """Recompute whatever `score` derives from the weights."""
