"""Rebuild fusion's pretrained weights from several files of check-ins, each with a `split` column."""

import argparse
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.spatial import KDTree

from poirec_tf.cli.main import execute_command
from poirec_tf.data.arrays import DAY, Array
from poirec_tf.data.catalogue import PlaceSettings, build_catalogue
from poirec_tf.data.checkins import Checkins
from poirec_tf.data.geo import compute_distance_km, to_points
from poirec_tf.data.interactions import InteractionArrays, Interactions
from poirec_tf.data.io.reader import read_checkins
from poirec_tf.data.splits import SplitSettings, split_checkins
from poirec_tf.inference.options import parse_position
from poirec_tf.inputs.datasets import Examples, ShardConfig, cache_to_disk, shuffle_and_repeat
from poirec_tf.models.fusion.features.registry import Features
from poirec_tf.models.fusion.model import Fusion
from poirec_tf.models.fusion.place_statistics import RowMask
from poirec_tf.models.fusion.serialization import PRETRAINED_PATH, save_weights
from poirec_tf.models.fusion.settings import FusionSettings
from poirec_tf.models.fusion.temporal_folds import Fold, create_folds
from poirec_tf.models.fusion.training_examples import FoldBatches, TrainingBatch
from poirec_tf.training.distribution import find_cluster
from poirec_tf.training.trainer import Trainer
from poirec_tf.utils.logging import log

BATCH_SIZE = 256
EXCLUSION_RADIUS_KM = 150.0
# A city at its launch has a places table, and the check-ins of only one of these shares of its users.
LAUNCH_USER_SHARES = (0.0, 0.0, 0.02, 0.1)
LAUNCH_EXAMPLE_SHARE = 0.15
SETTINGS = {"pretrained": False, "learning_rate": 0.004, "weight_decay": 0.15, "dropout": 0.05}

Position = tuple[float, float]


class Scenario(NamedTuple):
    """A data set, and the examples to take from it."""

    interactions: Interactions
    folds: list[Fold]


def compute_match_coordinates(rows: pd.DataFrame) -> Array:
    """Return points that differ by under 1 on every axis for the same check-in, whatever its ids and time zone."""
    time = rows.time.to_numpy()
    return np.column_stack([to_points(rows.latitude, rows.longitude) / 0.3, time % 900 * 2.0, time / DAY])


def select_training_rows(files: list[Checkins], excluded_positions: list[Position]) -> Iterator[pd.DataFrame]:
    """Yield each file's train rows, less those that another file holds out and those near an excluded position."""
    held_out_trees = [KDTree(compute_match_coordinates(file.rows[file.rows.split != "train"])) for file in files]
    for index, file in enumerate(files):
        rows = file.rows[file.rows.split == "train"]
        is_kept = np.ones(len(rows), bool)
        for tree in held_out_trees[:index] + held_out_trees[index + 1 :]:
            distances, _ = tree.query(compute_match_coordinates(rows), p=np.inf, distance_upper_bound=1.0)
            is_kept &= np.isinf(distances)
        for position in excluded_positions:
            km = compute_distance_km(to_points(rows.latitude, rows.longitude), to_points(*np.array(position)))
            is_kept &= km > EXCLUSION_RADIUS_KM
        log.info(f"{file.source}: {is_kept.sum():,} of {len(rows):,} train rows.")
        yield rows[is_kept]


def create_scenarios(rows: pd.DataFrame, per_user: bool, max_examples: int) -> Iterator[Scenario]:
    """Yield the city as it is and, if it has categories, as it would be at its launch."""
    rng = np.random.default_rng(0)
    city = Interactions.from_rows(rows, build_catalogue(rows, None, PlaceSettings()), per_user)
    yield Scenario(city, create_folds(city, max_examples, rng))
    if len(city.catalogue.categories) == 1:
        return
    places = read_checkins(None, city.catalogue.table[1:][["poi_id", "latitude", "longitude", "category"]]).listed
    launch = Interactions.from_rows(rows, build_catalogue(rows, places, PlaceSettings()))
    user_quantiles = rng.random(len(launch.user_ids))
    examples_per_share = int(min(max_examples, len(launch)) * LAUNCH_EXAMPLE_SHARE / len(LAUNCH_USER_SHARES))
    folds = [
        fold._replace(row_mask=partial(_restrict_to_users, fold.row_mask, user_quantiles < share))
        for share in LAUNCH_USER_SHARES
        for fold in create_folds(launch, examples_per_share, rng, quantiles=(0.4,))
    ]
    yield Scenario(launch, folds)


def _restrict_to_users(row_mask: RowMask, is_user_counted: Array, rows: InteractionArrays) -> Array:
    return np.asarray(row_mask(rows) & is_user_counted[rows.user])


class PretrainingModel(Fusion):
    """Learns from all cities at once. Categories differ between cities, so it reads only their subkinds."""

    def cache_scenarios(self, scenarios: Iterable[Scenario], directory: Path) -> None:
        """Build every scenario's examples, and standardize the features on a sample of them."""
        datasets = []
        batch_counts = []
        for index, (interactions, folds) in enumerate(scenarios):
            builder = Fusion(self.settings, interactions).create_example_builder(interactions)
            fold_batches = [FoldBatches(fold, fold.split_targets(BATCH_SIZE)) for fold in folds]
            batch_counts.append(sum(len(fold.target_batches) for fold in fold_batches))
            batches = map(_clear_categories, builder.generate_batches(fold_batches, index))
            datasets.append(cache_to_disk(batches, batch_counts[-1], builder.batch_spec, directory / str(index)))
        self.adapt_standardization([batch for dataset in datasets for batch in dataset.take(2).as_numpy_iterator()])
        step_count = sum(batch_counts)

        def stream_batches(seed: int) -> tf.data.Dataset:
            streams = [shuffle_and_repeat(dataset, 16, seed) for dataset in datasets]
            return tf.data.Dataset.sample_from_datasets(streams, np.divide(batch_counts, step_count), seed + 1)

        self._examples = Examples(stream_batches, step_count, step_count * BATCH_SIZE)

    def build_examples(self, interactions: Interactions, shard_config: ShardConfig) -> Examples:
        """Return the examples of `cache_scenarios`."""
        return self._examples


def _clear_categories(batch: TrainingBatch) -> TrainingBatch:
    def clear_category(features: Features) -> Features:
        return features._replace(category=np.zeros_like(features.category))

    return batch._replace(
        query=clear_category(batch.query),
        revisits=batch.revisits._replace(features=clear_category(batch.revisits.features)),
        first_visits=batch.first_visits._replace(features=clear_category(batch.first_visits.features)),
    )


def pretrain(arguments: argparse.Namespace) -> None:
    """Train from scratch on every file, and write the weights."""
    files = [read_checkins(path) for path in arguments.data]
    cities = [
        (rows, split_checkins(file, SplitSettings(by="column")).per_user)
        for file, rows in zip(files, select_training_rows(files, arguments.leave_out), strict=True)
        if len(rows) > BATCH_SIZE
    ]
    # A model needs a catalogue, although none of its weights depends on this one.
    interactions = next(create_scenarios(*cities[0], max_examples=1)).interactions
    model = PretrainingModel(FusionSettings.model_validate(SETTINGS | {"epochs": arguments.epochs}), interactions)
    with tempfile.TemporaryDirectory() as directory:
        scenarios = (scenario for city in cities for scenario in create_scenarios(*city, arguments.rows))
        model.cache_scenarios(scenarios, Path(directory))
        trainer = Trainer(model, interactions, find_cluster(), 0, Path(directory) / "fit")
        trainer.fit(arguments.epochs, None, _log_epoch)
    # Every example had the category "", so its vector belongs to every subkind.
    network = model.network
    network.subkind_vectors.assign(network.subkind_vectors + network.category_vectors[0])
    network.category_vectors.assign(tf.zeros_like(network.category_vectors))
    save_weights(network, arguments.out, arguments.credit, with_categories=False)
    log.info(f"Wrote {arguments.out}.")


def _log_epoch(epoch: int, curve: dict[str, float]) -> None:
    log.info(f"Epoch {epoch}: loss {curve['loss/total']:.4f}")


def main(argv: list[str] | None = None) -> None:
    """Parse the flags, and pretrain."""
    parser = argparse.ArgumentParser("python -m pipelines.pretrain", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, nargs="+", required=True, metavar="FILE")
    add("--rows", type=int, default=120_000, metavar="N", help="from each file (default: %(default)s)")
    add("--epochs", type=int, default=8, metavar="N", help="default: %(default)s")
    add("--leave-out", type=parse_position, action="append", default=[], metavar="LAT,LON", help="a city to exclude")
    add("--credit", default="", metavar="TEXT", help="the data's sources, stored with the weights")
    add("--out", type=Path, default=PRETRAINED_PATH, metavar="FILE", help="default: the package's own")
    execute_command(parser, pretrain, parser.parse_args(argv))


if __name__ == "__main__":
    main()
