"""Runs single trials, and stores their results so that a benchmark resumes and studies share trainings."""

import hashlib
import importlib.metadata
import platform
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from pydantic import BaseModel

from poirec_tf import __version__
from poirec_tf.config import Config
from poirec_tf.data.arrays import Array, sample_rows
from poirec_tf.data.checkins import mark_revisits
from poirec_tf.data.splits import Split
from poirec_tf.evaluation.metrics import compute_ranks
from poirec_tf.evaluation.outcomes import predict
from poirec_tf.graph.ranking_graph import RankingGraph
from poirec_tf.inference.batching import Queries
from poirec_tf.inference.filters import Filters
from poirec_tf.models import get_model_class
from poirec_tf.training.fitting import build_training_interactions, fit_model
from poirec_tf.utils.digest import compute_code_digest
from poirec_tf.utils.files import replace_atomically, write_text

TIMED_REQUEST_COUNT = 30
RECORDED_PACKAGES = ("tensorflow", "tf-keras", "tensorflow-recommenders", "tensorflow-gnn", "numpy", "pandas")
RECORD_FILE = "trial.json"
RANKS_FILE = "ranks.csv"


@dataclass(frozen=True)
class TrialData:
    """What all trials of a benchmark share.

    Attributes:
      split: The check-ins, held in memory.
      listed: The places table, if there is one.
      targets: The indices of the rows to predict.
      fingerprint: A hash of the check-ins and the places table.
    """

    split: Split
    listed: pd.DataFrame | None
    targets: Array
    fingerprint: str


class TrialRecord(BaseModel):
    """The contents of a trial's `RECORD_FILE`: its costs, and what produced it."""

    train_cpu_seconds: float
    train_wall_seconds: float
    request_ms: float
    best_epoch: int
    data_fingerprint: str
    code_digest: str
    versions: dict[str, str]


@dataclass(frozen=True)
class TrialResult:
    """A finished trial. `ranks` has `task`, `user_id` and `rank`, which is infinite past the evaluated depth."""

    record: TrialRecord
    ranks: pd.DataFrame


class TrialStore:
    """A directory with one subdirectory for each trial, named by a hash of its data, targets, config and code."""

    def __init__(self, directory: Path, data: TrialData) -> None:
        self.directory = directory
        self._data = data

    def get_trial_directory(self, config: Config) -> Path:
        """Return where the trial of `config` is stored, whether or not it has run."""
        digest = hashlib.sha256(self._data.targets.astype(np.int64).tobytes())
        for text in (self._data.fingerprint, config.as_yaml(), compute_code_digest(get_model_class(config.name))):
            digest.update(text.encode())
        return self.directory / digest.hexdigest()[:16]

    def is_finished(self, config: Config) -> bool:
        """Return whether the trial of `config` has a result."""
        return (self.get_trial_directory(config) / RECORD_FILE).exists()

    def run_trial(self, config: Config, wait: bool) -> bool:
        """Train and evaluate `config`, unless that has been done.

        Args:
          config: The trial.
          wait: Whether to wait if another process is running this trial, or else to return at once.

        Returns:
          Whether the trial is now finished.
        """
        directory = self.get_trial_directory(config)
        directory.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(directory / ".lock", timeout=-1 if wait else 0):
                if not self.is_finished(config):
                    self._train_and_evaluate(config, directory)
        except Timeout:
            return False
        return True

    def load_result(self, config: Config) -> TrialResult:
        """Read the result of a finished trial."""
        directory = self.get_trial_directory(config)
        record = TrialRecord.model_validate_json((directory / RECORD_FILE).read_bytes())
        ranks = pd.read_csv(directory / RANKS_FILE, dtype=str, keep_default_na=False)
        ranks["rank"] = pd.to_numeric(ranks["rank"], errors="coerce").fillna(np.inf)
        return TrialResult(record, ranks)

    def _train_and_evaluate(self, config: Config, directory: Path) -> None:
        data = self._data
        cpu_start = time.process_time()
        wall_start = time.perf_counter()
        with tempfile.TemporaryDirectory() as workspace:
            interactions = build_training_interactions(data.split, data.listed, config)
            fitted = fit_model(config, interactions, Path(workspace), data.split)
        train_cpu_seconds = time.process_time() - cpu_start
        train_wall_seconds = time.perf_counter() - wall_start

        ranks = _rank_targets(fitted.graph, data.split.rows, data.targets)
        record = TrialRecord(
            train_cpu_seconds=train_cpu_seconds,
            train_wall_seconds=train_wall_seconds,
            request_ms=_measure_request_ms(fitted.graph, data.split.rows, data.targets),
            best_epoch=fitted.best_epoch,
            data_fingerprint=data.fingerprint,
            code_digest=compute_code_digest(get_model_class(config.name)),
            versions=collect_versions(),
        )
        with replace_atomically(directory / RANKS_FILE) as temporary_path:
            ranks.to_csv(temporary_path, index=False)
        write_text(directory / "config.yaml", config.as_yaml())
        write_text(directory / RECORD_FILE, record.model_dump_json(indent=2))  # Last, since it marks completion.


def _rank_targets(graph: RankingGraph, rows: pd.DataFrame, targets: Array) -> pd.DataFrame:
    """Return one row for each task and query, with the rank of its target."""
    first_visits = targets[~mark_revisits(rows)[targets]]
    targets_by_task = {"next": targets, "discover": first_visits}
    if graph.model.uses_now:
        targets_by_task |= {"next+now": targets, "discover+now": first_visits}

    tables = []
    for task, task_targets in targets_by_task.items():
        if not len(task_targets):
            continue
        outcomes = predict(graph, rows, task_targets, task)
        ranks = pd.Series(np.asarray(compute_ranks(outcomes.predictions, outcomes.target)))
        table = rows.iloc[task_targets][["user_id", "time", "poi_id"]].reset_index(drop=True)
        table.insert(0, "task", task)
        table["rank"] = ranks.where(np.isfinite(ranks)).astype("Int64")
        tables.append(table)
    return pd.concat(tables)


def _measure_request_ms(graph: RankingGraph, rows: pd.DataFrame, targets: Array) -> float:
    """Return the median time of one call to the graph, for single queries with the targets' real histories."""
    queries = Queries.from_targets(rows, sample_rows(targets, TIMED_REQUEST_COUNT), with_now=True)
    durations = []
    for index in range(len(queries)):
        _, inputs = next(queries.select_subset(slice(index, index + 1)).iter_batches(Filters(), graph.places))
        start = time.perf_counter()
        graph.run("search", inputs)
        durations.append(time.perf_counter() - start)
    return 1000 * float(np.median(durations))


def collect_versions() -> dict[str, str]:
    """Return the versions of this package, its numerical libraries, Python and the platform."""
    library_versions = {name: importlib.metadata.version(name) for name in RECORDED_PACKAGES}
    return {
        "poirec-tf": __version__,
        **library_versions,
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
