"""The Python API, which the commands use too."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from poirec_tf.data.io.sources import Source
from poirec_tf.inference.backends import InProcessBackend
from poirec_tf.inference.checkin_source import Data, as_checkins
from poirec_tf.inference.dataframes import DataFrameApi
from poirec_tf.inference.place_directory import PlaceDirectory
from poirec_tf.inference.service import RecommendationService
from poirec_tf.registry.metadata import ExportMetadata
from poirec_tf.registry.saved_model import SavedModelRunner

if TYPE_CHECKING:
    from poirec_tf.config import Config
    from poirec_tf.graph.ranking_graph import RankingGraph
    from poirec_tf.models.base import Model


class Recommender(DataFrameApi):
    """A trained model. Create one with `fit` or `load`.

    Attributes:
      metrics: What its training measured, as in `metrics.json`.
      path: The version that it was loaded from or last saved to, if any.
    """

    def __init__(
        self,
        graph: "RankingGraph | SavedModelRunner",
        metadata: ExportMetadata,
        path: Path | None = None,
        directory: PlaceDirectory | None = None,
    ) -> None:
        self._graph = graph
        self._metadata = metadata
        self._directory = directory
        self._service = RecommendationService(InProcessBackend(graph, metadata, directory=directory))
        self.path = path
        self.metrics = metadata.metrics
        self.uses_live = metadata.uses_live

    @property
    def metadata(self) -> ExportMetadata:
        """What the model's export records about it and its training data."""
        return self._metadata

    @property
    def service(self) -> RecommendationService:
        """The service behind the list methods."""
        return self._service

    @classmethod
    def fit(
        cls,
        data: Data | None = None,
        model: "str | type[Model[Any]] | None" = None,
        *,
        places: Source | None = None,
        config: "Config | Path | str | Mapping[str, Any] | None" = None,
        settings: Mapping[str, Any] | None = None,
        export_dir: Path | str | None = None,
        run_dir: Path | str | None = None,
        force: bool = False,
    ) -> "Recommender":
        """Train and evaluate a model.

        Args:
          data: Check-ins, in any form that `read_checkins` takes, or its result. None starts from `places` alone.
          model: A model name or a subclass of `Model`. Defaults to the name in `config`, or else `fusion`.
          places: A table of places, as `--places`.
          config: A YAML file, or a mapping with the same layout.
          settings: Overrides of `config`, such as {"model.epochs": 5}.
          export_dir: If given, receives the next numbered version.
          run_dir: If given, receives the metrics, config, TensorBoard logs and report, and lets a run resume.
          force: As in `save`.

        Raises:
          PoirecError: The data or settings are invalid, or the release guard refuses the version.
        """
        # Loading and serving don't import the training stack.
        from poirec_tf.training.workflow import resolve_config, run_training

        resolved_config = resolve_config(config, model, settings)
        checkins = as_checkins(data, places)
        trained = run_training(checkins, resolved_config, export_dir=export_dir, run_dir=run_dir, force=force)
        recommender = cls(trained.graph, trained.metadata, trained.path, trained.directory)
        if trained.path:  # A loaded export answers about twice as fast as the graph that it was written from.
            backend = InProcessBackend(SavedModelRunner(trained.path), trained.metadata, directory=trained.directory)
            recommender._service = RecommendationService(backend)
        return recommender

    @classmethod
    def load(cls, export_dir: Path | str) -> "Recommender":
        """Load the newest version in an export directory, or one version directory."""
        runner = SavedModelRunner(Path(export_dir))
        return cls(runner, runner.metadata, runner.path, PlaceDirectory.read(runner.path))

    def save(self, export_dir: Path | str, force: bool = False) -> Path:
        """Release the model as the next numbered version in `export_dir`, and return that version's path.

        Args:
          export_dir: The directory of versions.
          force: Skip the release guard. It is also skipped for a model that was loaded or saved before.

        Raises:
          PoirecError: The training data looks like a damaged copy of the serving version's, or the model is worse.
        """
        from poirec_tf.registry.trained_model import TrainedModel, save_model

        model = TrainedModel(self._graph, self.metadata, self.path, self._directory)
        self.path = save_model(model, Path(export_dir), force)
        return self.path

    def update(self, checkins: Data, places: Source | None = None) -> "Recommender":
        """Return a model with the same weights, and the counts and catalogue of `checkins`, which is the whole log.

        Without `places`, the previous places table still applies.

        Raises:
          PoirecError: The model type can't be updated without training.
        """
        from poirec_tf.registry.trained_model import TrainedModel, update_model

        updated = update_model(TrainedModel(self._graph, self.metadata), as_checkins(checkins, places))
        return type(self)(updated.graph, updated.metadata, directory=updated.directory)

    def evaluate(
        self, data: Data, max_queries: int | None = 20_000, without_history: bool = False, by_week: bool = False
    ) -> pd.DataFrame:
        """Return one row of metrics for each evaluation task. `attrs` says which rows were used.

        If the model was trained on `data`, these are the held-out metrics of its training.

        Args:
          data: Check-ins, in any form that `fit` takes.
          max_queries: The number of target rows above which a sample is evaluated. None evaluates all.
          without_history: Accept a file in which every row is newer than the training data.
          by_week: Return the `next` task for each week, indexed by its Monday.
        """
        from poirec_tf.evaluation.export_evaluation import evaluate_model

        return evaluate_model(self._graph, self.metadata, as_checkins(data), max_queries, without_history, by_week)
