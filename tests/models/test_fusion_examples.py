"""Fusion's training examples: folds, augmentation and sampled candidates."""

from dataclasses import replace

import numpy as np
import pytest

from poirec_tf import simulate_city
from poirec_tf.models.fusion.augmentation import QueryAugmenter
from poirec_tf.models.fusion.features.candidates import REVISIT_COLUMNS
from poirec_tf.models.fusion.features.query import QUERY_FEATURES
from poirec_tf.models.fusion.model import Fusion
from poirec_tf.models.fusion.network import FIRST_VISIT, REVISIT
from poirec_tf.models.fusion.settings import FusionSettings
from poirec_tf.models.fusion.temporal_folds import create_folds
from poirec_tf.models.fusion.training_examples import FoldBatches
from tests.support import build_interactions

ROWS = build_interactions(simulate_city(700, 70))


@pytest.mark.parametrize("per_user", [False, True])
def test_counted_rows_exclude_each_target_and_its_users_future(per_user):
    rows = replace(ROWS, per_user=per_user)
    folds = create_folds(rows, 10**6, np.random.default_rng(0))
    for row_mask, targets, _ in folds:
        is_counted = row_mask(rows)
        for user in np.unique(rows.user[targets]):
            first_target_time = rows.time[targets][rows.user[targets] == user].min()
            assert rows.time[(rows.user == user) & is_counted].max(initial=0) < first_target_time
        assert per_user or rows.time[is_counted].max() < rows.time[targets].min()
    all_targets = np.concatenate([fold.targets for fold in folds])
    assert len(set(all_targets)) == len(all_targets) > 0.75 * len(rows)


def test_a_sample_is_half_first_visits_and_its_weights_restore_their_share():
    rows = build_interactions(simulate_city(8000, 400))
    folds = create_folds(rows, 400, np.random.default_rng(0), quantiles=(0.3,))
    ((row_mask, targets, _),) = folds
    true_share = rows.is_first_visit[~row_mask(rows)].mean()
    builder = Fusion(FusionSettings(), rows).create_example_builder(rows)
    (batch,) = builder.generate_batches([FoldBatches(folds[0], [targets])], 0)
    assert len(set(targets)) == 400
    assert true_share < 0.4
    assert rows.is_first_visit[targets].mean() == 0.5
    assert np.average(rows.is_first_visit[targets], weights=batch.outcome_weight) == pytest.approx(true_share, abs=0.06)


def test_stated_positions_and_travellers_cover_all_distances():
    targets = np.tile(np.arange(len(ROWS)), 20)
    queries = QueryAugmenter(ROWS, 1500).sample_queries(targets, np.random.default_rng(0))
    km = np.linalg.norm(queries.stated_point - ROWS.catalogue.points[ROWS.place[targets]], axis=1)
    km = km[queries.stated_point.any(axis=1) & ~queries.is_out_of_area]
    assert np.quantile(km, 0.05) < 0.25 < 5 < np.quantile(km, 0.95)
    assert np.linalg.norm(queries.history_shift, axis=1).max() > 8000


def test_live_activity_holds_only_other_users_earlier_checkins():
    augmenter = QueryAugmenter(ROWS, 1500)
    queries = augmenter.sample_queries(np.arange(len(ROWS)), np.random.default_rng(0))
    live = augmenter.count_live_activity(queries, np.arange(ROWS.catalogue.public_size) > 0)
    assert live.user_counts.any()
    for target, places, user_counts in zip(queries.target, live.place, live.user_counts, strict=True):
        others = ROWS.select((ROWS.user != ROWS.user[target]) & (ROWS.time < ROWS.time[target]))
        assert set(places[user_counts[:, -1] > 0]) <= set(others.place[others.time >= ROWS.time[target] - 48 * 3600])


@pytest.fixture(scope="module")
def targets_and_batch():
    fold = create_folds(ROWS, 10**6, np.random.default_rng(0))[-1]
    targets = np.tile(fold.targets, 3)
    builder = Fusion(FusionSettings(), ROWS).create_example_builder(ROWS)
    (batch,) = builder.generate_batches([FoldBatches(fold, [targets])], 0)
    return targets, batch


def test_each_example_has_one_target_in_the_scorer_of_its_outcome(targets_and_batch):
    targets, batch = targets_and_batch
    np.testing.assert_array_equal(batch.revisits.is_target.sum(axis=1), batch.outcome == REVISIT)
    np.testing.assert_array_equal(batch.first_visits.is_target.sum(axis=1), batch.outcome == FIRST_VISIT)
    is_revisit = ~ROWS.is_first_visit[targets]
    assert not (batch.outcome == REVISIT)[~is_revisit].any()
    assert (batch.outcome == REVISIT)[is_revisit].mean() > 0.9


def test_corrected_revisit_samples_estimate_the_number_of_visited_places(targets_and_batch):
    _, batch = targets_and_batch
    keys = [column.key for column in QUERY_FEATURES.columns]
    place_counts = np.expm1(batch.query.values[keys.index("distinct_places"), :, 0].astype(float)) / 4
    estimates = (np.exp(-batch.revisits.log_q) * batch.revisits.is_sample).sum(axis=1)
    assert batch.revisits.features.values.shape[0] == len(REVISIT_COLUMNS)
    assert estimates.mean() == pytest.approx(place_counts.mean(), rel=0.03)
