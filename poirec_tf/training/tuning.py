"""Hyperparameter search with KerasTuner. Only validation rows are scored."""

import contextlib
import hashlib
import io
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras_tuner
import pandas as pd
import tensorflow as tf
from tensorboard.plugins.hparams import api as hparams

from poirec_tf.config import Config
from poirec_tf.data.arrays import sample_rows
from poirec_tf.data.checkins import Checkins
from poirec_tf.data.splits import VALID, split_checkins
from poirec_tf.errors import PoirecError
from poirec_tf.evaluation.metrics import MAIN_METRIC
from poirec_tf.evaluation.outcomes import predict
from poirec_tf.models import get_model_class
from poirec_tf.reporting.tensorboard import TensorBoardLogger
from poirec_tf.training.fitting import build_training_interactions, fit_model
from poirec_tf.training.workspace import compute_run_key, open_workspace
from poirec_tf.utils.files import write_text
from poirec_tf.utils.logging import log

BEST_CONFIG_NAME = "best.yaml"
OBJECTIVE = f"valid/{MAIN_METRIC}"
# Each Hyperband round keeps a third of the trials, and gives them three times the epochs.
HYPERBAND_FACTOR = 3
MAX_HYPERBAND_ROUNDS = 3
FAILURE_PREFIX = "failed: "


class _Tuner(keras_tuner.Tuner):
    """Runs the package's own training in each trial, since KerasTuner accepts no Keras 2 model."""

    def __init__(
        self, oracle: keras_tuner.Oracle, checkins: Checkins, config: Config, run_dir: Path, search_key: str
    ) -> None:
        self._config = config
        self._run_dir = run_dir
        self._search_key = search_key
        self._split = split_checkins(checkins, config.split)
        targets = self._split.select_targets(VALID, scored_only=False)
        self._targets = sample_rows(targets, config.evaluation.get_max_queries())
        if not len(self._targets):
            raise PoirecError("Tuning needs validation rows, and this split has none.")
        self._interactions = build_training_interactions(self._split, checkins.listed, config)
        super().__init__(oracle, directory=str(run_dir / "trials"), project_name=search_key)

    def build_settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Convert a trial's hyperparameter `values` to model settings, with floats rounded to four digits."""
        settings = {}
        for name, value in values.items():
            if not name.startswith("tuner/"):
                settings[name] = float(f"{value:.4g}") if isinstance(value, float) else value
        if "tuner/epochs" in values:  # Hyperband's epoch count is a share of the configured number.
            share = values["tuner/epochs"] / self.oracle.max_epochs
            settings["epochs"] = math.ceil(share * self._config.as_dict()["model"]["epochs"])
        return settings

    def build_config(self, values: Mapping[str, Any]) -> Config:
        """Return the base config with a trial's hyperparameter `values` applied."""
        return self._config.replace({f"model.{name}": value for name, value in self.build_settings(values).items()})

    def run_trial(self, trial: Any, **options: Any) -> dict[str, float]:
        """Train and score one trial. A trial that fails scores 0, and records the cause as its message."""
        try:
            score = self._score_trial(trial.hyperparameters.values, f"{self._search_key[:6]}-{trial.trial_id}")
        except (PoirecError, tf.errors.OpError, MemoryError) as error:
            # KerasTuner would print a traceback, and a failed trial would keep Hyperband from promoting any other.
            trial.message = FAILURE_PREFIX + (str(error).strip() or type(error).__name__).splitlines()[0]
            score = 0.0
        except Exception as error:  # A bug must not be reported as a bad setting.
            raise keras_tuner.errors.FatalError from error
        log.info(f"Trial {trial.trial_id}: {trial.message or f'{score:.4f}'}")
        return {OBJECTIVE: score}

    def _score_trial(self, values: Mapping[str, Any], trial_name: str) -> float:
        config = self.build_config(values)
        logger = TensorBoardLogger(self._run_dir / "tensorboard" / trial_name, config)
        with logger.writer.as_default():
            hparams.hparams(self.build_settings(values), trial_id=trial_name)
        trial_key = hashlib.sha256(f"{self._search_key}{values}".encode()).hexdigest()[:16]
        with open_workspace(self._run_dir, trial_key) as workspace:
            fitted = fit_model(config, self._interactions, workspace / "trial", self._split, None, logger.log_epoch)
        # The per-epoch scores come from a small sample, so their maximum would reward noise.
        score = predict(fitted.graph, self._split.rows, self._targets).compute_metrics()[MAIN_METRIC]
        logger.log_epoch(0, {f"best/{MAIN_METRIC}": score})
        logger.writer.close()
        return score


def search_settings(
    checkins: Checkins, config: Config, run_dir: Path, trial_count: int, method: str
) -> tuple[Config, pd.DataFrame]:
    """Search the model's settings that `config` leaves free. The same call again resumes the search.

    Args:
      checkins: The whole log.
      config: The base config.
      run_dir: Receives `best.yaml`, the trials and their TensorBoard logs.
      trial_count: The total number of trials, including those of earlier calls.
      method: "random", "bayesian" or "hyperband".

    Returns:
      The best config, and a table of the trials, best first.

    Raises:
      PoirecError: There is nothing to search, there are no validation rows, or every trial failed.
    """
    if trial_count < 1:
        raise PoirecError(f"--trials must be at least 1, but is {trial_count}.")
    space = _build_search_space(config, method)
    oracle = _create_oracle(method, space, config, trial_count)
    # Searches with the same key can continue one another.
    method_label = f"{method}{oracle.max_epochs}" if method == "hyperband" else method
    space_digest = hashlib.sha256(str(sorted(space.values)).encode()).hexdigest()[:4]
    search_key = f"{compute_run_key(checkins, config)}-{method_label}-{space_digest}"
    with contextlib.redirect_stdout(io.StringIO()):  # KerasTuner prints a message when it reloads.
        tuner = _Tuner(oracle, checkins, config, run_dir, search_key)
    if oracle.trials:
        log.info(f"Resuming after {len(oracle.end_order)} trials.")
    try:
        tuner.search(verbose=0)
    except keras_tuner.errors.FatalError as error:
        raise error.__cause__ or error from None
    trials = _rank_trials(tuner, method)
    best_config = tuner.build_config(oracle.trials[trials.trial.iat[0]].hyperparameters.values)
    write_text(run_dir / BEST_CONFIG_NAME, best_config.as_yaml())
    return best_config, trials.round({MAIN_METRIC: 4})


def _rank_trials(tuner: _Tuner, method: str) -> pd.DataFrame:
    trials = pd.DataFrame(
        {
            "trial": trial.trial_id,
            MAIN_METRIC: None if trial.message else trial.score,
            **tuner.build_settings(trial.hyperparameters.values),
            "failure": (trial.message or "").removeprefix(FAILURE_PREFIX),
        }
        for trial in tuner.oracle.trials.values()
    )
    has_score = trials[MAIN_METRIC].notna()
    if not has_score.any():
        raise PoirecError(f"Every trial failed. The first: {trials.failure.iat[0]}")
    # Under Hyperband, only the longest trials show how a whole training performs.
    trials["priority"] = trials.epochs.where(has_score) if method == "hyperband" else 0
    return trials.sort_values(["priority", MAIN_METRIC], ascending=False).drop(columns="priority")


def _build_search_space(config: Config, method: str) -> keras_tuner.HyperParameters:
    """Return the model's search space, without the settings that the user or Hyperband sets."""
    model_space = keras_tuner.HyperParameters()
    get_model_class(config.name).search_space(model_space)
    if not model_space.space:
        raise PoirecError(f"{config.name} has no settings to tune.")
    fixed_names = config.explicit_model_settings | ({"epochs"} if method == "hyperband" else set())
    free_space = keras_tuner.HyperParameters()
    free_space.merge([setting for setting in model_space.space if setting.name not in fixed_names])
    if not free_space.space:
        raise PoirecError(f"The config already sets all that is searched: {', '.join(model_space.values)}.")
    return free_space


def _create_oracle(method: str, space: keras_tuner.HyperParameters, config: Config, trial_count: int) -> Any:
    options = {"objective": keras_tuner.Objective(OBJECTIVE, "max"), "hyperparameters": space, "seed": config.seed + 1}
    if method == "hyperband":
        round_count = _count_hyperband_rounds(config.as_dict()["model"]["epochs"], trial_count)
        oracle = keras_tuner.oracles.HyperbandOracle(
            max_epochs=HYPERBAND_FACTOR ** (round_count - 1),
            hyperband_iterations=2**20,  # `max_trials` ends the search.
            factor=HYPERBAND_FACTOR,
            **options,
        )
    elif method == "random":
        oracle = keras_tuner.oracles.RandomSearchOracle(**options)
    else:
        oracle = keras_tuner.oracles.BayesianOptimizationOracle(**options)
    oracle.max_trials = trial_count
    return oracle


def _count_hyperband_rounds(epochs: int, trial_count: int) -> int:
    """Return the most rounds whose first bracket, of 1 + 3 + 9 + ... trials, fits in `trial_count`."""
    round_count = 1
    while round_count < MAX_HYPERBAND_ROUNDS and HYPERBAND_FACTOR ** (round_count - 1) < epochs:
        next_bracket_size = sum(HYPERBAND_FACTOR**index for index in range(round_count + 1))
        if next_bracket_size > trial_count:
            break
        round_count += 1
    return round_count
