"""Checkpoints, from which a training resumes after its last complete epoch."""

import json
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from poirec_tf.training.distribution import Cluster
from poirec_tf.utils.files import replace_atomically

CHECKPOINT_FILE = "checkpoint.npz"


@dataclass
class TrainingState:
    """The progress of a training. The field names are stored in checkpoints.

    Attributes:
      epoch: The number of complete epochs.
      best_epoch: The epoch with the best validation score.
      best_score: That score.
      curves: The losses, validation metrics and speed of each complete epoch.
    """

    epoch: int = 0
    best_epoch: int = 0
    best_score: float = -1.0
    curves: list[dict[str, float]] = field(default_factory=list)


class Checkpoint:
    """The weights, the optimizer's state and the best weights so far.

    The caller names `directory` by a digest of the data, config and code, so that a checkpoint is never stale.
    """

    def __init__(self, directory: Path, weights: list[tf.Variable], optimizer: Any, cluster: Cluster) -> None:
        self._path = directory / CHECKPOINT_FILE
        self._weights = weights
        self._variables = [*weights, *optimizer.variables]
        self._best_values = [weight.numpy() for weight in weights]
        self._cluster = cluster

    def save_best(self) -> None:
        """Copy the current weights to the best weights, in memory."""
        for index, weight in enumerate(self._weights):
            self._best_values[index] = weight.numpy()

    def restore_best(self) -> None:
        """Copy the best weights to the current weights."""
        for weight, values in zip(self._weights, self._best_values, strict=True):
            weight.assign(values)

    def save(self, state: TrainingState) -> None:
        """Write the checkpoint, on the chief only. Raises `OSError` if it can't be written."""
        if self._cluster.is_chief:
            # `tf.train.Checkpoint` takes a tenth of a second for this, in each epoch.
            with replace_atomically(self._path) as temporary_path:
                np.savez(temporary_path, *self._variables, *self._best_values, state=json.dumps(asdict(state)))

    def restore(self) -> TrainingState | None:
        """Load the checkpoint on every worker, or return None if there is none.

        Only the chief reads the file, so the workers need no shared disk. The others' `curves` are empty.
        """
        cluster = self._cluster
        if not cluster.broadcast_from_chief(int(cluster.is_chief and self._path.exists())):
            return None
        state = self._read_file() if cluster.is_chief else TrainingState()
        if cluster.workers > 1:
            for variable in self._variables:
                variable.assign(cluster.broadcast_from_chief(variable.numpy()))
            self._best_values = list(map(cluster.broadcast_from_chief, self._best_values))
        epoch, best_epoch, best_score = cluster.broadcast_from_chief(
            np.array([state.epoch, state.best_epoch, state.best_score])
        )
        return TrainingState(int(epoch), int(best_epoch), float(best_score), state.curves)

    def _read_file(self) -> TrainingState:
        with np.load(self._path) as file:
            arrays = (file[f"arr_{index}"] for index in count())
            for variable in self._variables:
                variable.assign(next(arrays))
            self._best_values = [next(arrays) for _ in self._weights]
            return TrainingState(**json.loads(str(file["state"])))
