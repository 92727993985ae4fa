"""P(place) = P(revisit) P(place | revisit) + P(first visit) P(place | first visit)."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from poirec_tf.data.checkins import create_empty_checkins
from poirec_tf.data.interactions import Interactions
from poirec_tf.inputs.datasets import Examples, ShardConfig, cache_in_memory, cache_to_disk, shuffle_and_repeat
from poirec_tf.inputs.history import History
from poirec_tf.inputs.lookup_tables import Arrays, Table, Tables
from poirec_tf.inputs.tf_ops import to_float
from poirec_tf.layers.losses import MASKED_LOGIT
from poirec_tf.layers.rng import StatelessRng
from poirec_tf.models.base import LearnedModel, RequestScope, ScoredCandidates
from poirec_tf.models.fusion.candidate_generation import CandidateGenerator
from poirec_tf.models.fusion.counts import WEIGHTS_FILE, Counts, load_places_table
from poirec_tf.models.fusion.explanations import collect_facts, format_reasons
from poirec_tf.models.fusion.features.candidate_batch import CandidateBatch, Revisits
from poirec_tf.models.fusion.features.candidates import compute_candidate_features
from poirec_tf.models.fusion.features.context import QueryContext
from poirec_tf.models.fusion.features.query import compute_query_features
from poirec_tf.models.fusion.features.visited_places import truncate_history
from poirec_tf.models.fusion.network import LabelEmbeddings, Network, to_odds
from poirec_tf.models.fusion.place_profiles import TIME_SLOT_COUNT, PlaceProfiles
from poirec_tf.models.fusion.serialization import PRETRAINED_PATH, load_categories, load_weights, save_weights
from poirec_tf.models.fusion.settings import FusionSettings, build_extended_fit
from poirec_tf.models.fusion.shortlist import build_shortlist
from poirec_tf.models.fusion.temporal_folds import Fold, create_folds
from poirec_tf.models.fusion.training_examples import CandidateExamples, ExampleBuilder, FoldBatches, TrainingBatch
from poirec_tf.utils.logging import create_progress_bar

# The share of examples without live activity that are given the visit's time. All of those with it are.
NOW_SHARE = 0.35
SHUFFLE_BUFFER_BATCHES = 64
# An example takes about 12 kB.
MAX_IN_MEMORY_EXAMPLES = 25_000
STANDARDIZATION_SAMPLE_SIZE = 1024
# An extended fit builds new examples only if it would have this many times as many.
MIN_EXAMPLE_GROWTH = 1.2


@dataclass
class _CountState:
    """The counts and their tables. As a plain object, it is not tracked in a training checkpoint."""

    counts: Counts
    tables: Tables


class Fusion(LearnedModel[FusionSettings]):
    """Scores the visited places and a shortlist of unvisited ones with two networks, and mixes them with a gate."""

    Settings = FusionSettings
    probabilities = True
    uses_now = True
    uses_live = True
    shortlists = True
    recounts = True

    def __init__(self, settings: FusionSettings, interactions: Interactions, counts: Counts | None = None) -> None:
        super().__init__(settings, interactions)
        counts = counts or Counts.from_interactions(interactions)
        self.network = Network(counts.catalogue.categories, settings.units, settings.dropout, settings.without)
        if settings.pretrained:
            load_weights(self.network, PRETRAINED_PATH if settings.pretrained is True else Path(settings.pretrained))
        self._state = _CountState(counts, Tables(counts.build_statistic_arrays(self.network.categories)))

    def score(self, history: History, scope: RequestScope) -> ScoredCandidates:
        """Return the probability of each visited place, shortlisted place and pop-up."""
        network = self.network
        tables = self._state.tables
        history = truncate_history(history, self.settings.history)
        context = QueryContext(history, self.places, PlaceProfiles(tables))
        generator = CandidateGenerator(tables)
        proposal = generator.build_proposal(context)
        shortlist = build_shortlist(generator, proposal, context, scope, self.settings.shortlist)
        batch = CandidateBatch(context, Revisits(history.visited, context.statistics), shortlist.places)
        revisit_features, first_visit_features = compute_candidate_features(batch)

        labels = self._get_label_embeddings()
        query = network.summarize_query(compute_query_features(context), history.now > 0, labels, None)
        revisit_logits = network.revisit_scorer(revisit_features, query, labels)
        revisit_logits = tf.where(context.statistics.is_valid, revisit_logits, MASKED_LOGIT)
        first_visit_logits = network.first_visit_scorer(first_visit_features, query, labels)
        first_visit_logits = tf.where(batch.first_visits.key > 0, first_visit_logits, MASKED_LOGIT)

        visited_strengths, _ = batch.split_candidates(batch.link_strengths)
        visited_weights = generator.compute_weights(proposal, context.visited_index, visited_strengths)
        unvisited_weight = proposal.total - tf.reduce_sum(visited_weights, axis=1)
        first_visit_probabilities, log_normalizer = shortlist.compute_softmax(first_visit_logits, unvisited_weight)

        revisit_odds = tf.reduce_sum(to_odds(revisit_logits), axis=1)
        gate_logits = network.compute_gate_logits(query, revisit_odds, to_odds(log_normalizer))
        # An outcome with no candidate is impossible.
        is_possible = [history.visits.is_valid[:, 0], log_normalizer > MASKED_LOGIT / 2, tf.fill([history.size], True)]
        gate = tf.nn.softmax(tf.where(tf.stack(is_possible, axis=1), gate_logits, MASKED_LOGIT))
        revisit_gate, first_visit_gate, _ = tf.split(gate, 3, axis=1)
        scores = [revisit_gate * tf.nn.softmax(revisit_logits), first_visit_gate * first_visit_probabilities]
        return ScoredCandidates(tf.concat(scores, axis=1), batch.places.key, collect_facts(batch))

    def explain_candidates(self, top: ScoredCandidates, visit_counts: tf.Tensor) -> tf.Tensor:
        """Give each result a reason made of counted facts."""
        return format_reasons(top.facts, visit_counts, self.places["visitors"][self.places.to_indices(top.keys)])

    def losses(self, batch: TrainingBatch, rng: StatelessRng) -> dict[str, tf.Tensor]:
        """Return the negative log-likelihood of the next place. Each softmax is corrected for its sampling."""
        network = self.network
        labels = self._get_label_embeddings()
        has_now = batch.has_live | (rng.uniform(tf.shape(batch.outcome)) < NOW_SHARE)
        query = network.summarize_query(batch.query, has_now, labels, rng)
        revisit_logits = network.revisit_scorer(batch.revisits.features, query, labels) - batch.revisits.log_q
        first_visit_logits = network.first_visit_scorer(batch.first_visits.features, query, labels)
        first_visit_logits -= batch.first_visits.log_q
        gate_logits = network.compute_gate_logits(
            query,
            _sum_sampled_odds(revisit_logits, batch.revisits),
            _sum_sampled_odds(first_visit_logits, batch.first_visits),
        )
        gate_losses = tf.nn.sparse_softmax_cross_entropy_with_logits(batch.outcome, gate_logits)
        terms = {
            "gate": tf.reduce_sum(batch.outcome_weight * gate_losses) / tf.reduce_sum(batch.outcome_weight),
            "return": _compute_softmax_loss(revisit_logits, batch.revisits),
            "discover": _compute_softmax_loss(first_visit_logits, batch.first_visits),
        }
        return {"total": terms["gate"] + terms["return"] + terms["discover"], **terms}

    def build_examples(self, interactions: Interactions, shard_config: ShardConfig) -> Examples:
        """Compute the features once and cache them, since they cost more than an epoch does."""
        builder = self.create_example_builder(interactions)
        shard_config.on_weights_ready()
        return self._cache_examples(interactions, builder, None, shard_config)

    def create_example_builder(self, interactions: Interactions) -> ExampleBuilder:
        """Create a builder for `interactions`, which must have this model's catalogue."""
        settings = self.settings
        return ExampleBuilder(interactions, self.places, self._state.tables, settings.history, settings.negatives)

    def adapt_standardization(self, batches: Sequence[TrainingBatch]) -> None:
        """Set the features' means and standard deviations from sample batches."""

        def stack_candidates(samples: list[CandidateExamples]) -> np.ndarray:
            return np.hstack([np.asarray(sample.features.values)[:, sample.is_in_softmax] for sample in samples])

        network = self.network
        network.projection.adapt(np.hstack([np.asarray(batch.query.values)[:, :, 0] for batch in batches]))
        network.revisit_scorer.projection.adapt(stack_candidates([batch.revisits for batch in batches]))
        network.first_visit_scorer.projection.adapt(stack_candidates([batch.first_visits for batch in batches]))

    def get_extended_settings(self, row_count: int) -> FusionSettings | None:
        """Return a longer fit, unless the weights are not pretrained or the user has changed the fit's settings."""
        changes = build_extended_fit(row_count)
        defaults = FusionSettings()
        has_defaults = all(getattr(self.settings, name) == getattr(defaults, name) for name in changes)
        return self.settings.model_copy(update=changes) if self.settings.pretrained and has_defaults else None

    def recount(self, interactions: Interactions) -> None:
        """See `Model.recount`."""
        counts = Counts.from_interactions(interactions)
        self._state.counts = counts
        self.places.tables.assign(counts.build_catalogue_arrays())
        self._state.tables.assign(counts.build_statistic_arrays(self.network.categories))

    def get_count_tables(self) -> dict[str, Table]:
        """Return the catalogue's tables and the statistics' tables."""
        return self.places.tables | self._state.tables

    def save_parts(self, output_directory: Path) -> None:
        """Write the counts and the weights."""
        self._state.counts.save(output_directory)
        save_weights(self.network, output_directory / WEIGHTS_FILE)

    @classmethod
    def recount_parts(cls, parts_directory: Path, interactions: Interactions, output_directory: Path) -> Arrays:
        """See `Model.recount_parts`."""
        counts = Counts.from_interactions(interactions)
        counts.save(output_directory)
        shutil.copyfile(parts_directory / WEIGHTS_FILE, output_directory / WEIGHTS_FILE)
        categories = load_categories(parts_directory / WEIGHTS_FILE)
        return counts.build_catalogue_arrays() | counts.build_statistic_arrays(categories)

    @classmethod
    def load_places_table(cls, parts_directory: Path, visited_ids: pd.Index) -> pd.DataFrame:
        """See `Model.load_places_table`."""
        return load_places_table(parts_directory, visited_ids)

    @classmethod
    def restore(cls, settings: Any, parts_directory: Path) -> "Fusion":
        """See `Model.restore`."""
        counts = Counts.load(parts_directory)
        settings = settings.model_copy(update={"pretrained": str(parts_directory / WEIGHTS_FILE)})
        model = cls(settings, Interactions.from_rows(create_empty_checkins().rows, counts.catalogue), counts)
        model.places.tables.assign(counts.build_catalogue_arrays())
        return model

    def get_place_vectors(self) -> tf.Tensor:
        """Represent each place by its label vector and its time profile, since the model has no place embedding."""
        labels = self._get_label_embeddings().lookup_labels(self.places["subkind"].all, self.places["category"].all)
        time_ratios = tf.reshape(self._state.tables["time_ratios"].all, [-1, TIME_SLOT_COUNT])[: self.places.size]
        return tf.concat([5.0 * labels, time_ratios], axis=1)

    @staticmethod
    def search_space(hp: Any) -> None:
        """Vary the regularization and the length of the fit."""
        hp.Float("dropout", 0.0, 0.5, step=0.1)
        hp.Float("learning_rate", 2e-4, 1e-2, sampling="log")
        hp.Float("weight_decay", 0.01, 2.0, sampling="log")
        hp.Choice("max_examples", [16_000, 50_000, 200_000])
        hp.Int("epochs", 1, 8)

    def _get_label_embeddings(self) -> LabelEmbeddings:
        return self.network.get_label_embeddings(self._state.tables["category_row"].all)

    def _cache_examples(
        self, interactions: Interactions, builder: ExampleBuilder, previous: Examples | None, config: ShardConfig
    ) -> Examples:
        settings = self.settings
        folds = create_folds(interactions, settings.max_examples, np.random.default_rng(config.seed))
        example_count = sum(len(fold.targets) for fold in folds)
        if previous and example_count < MIN_EXAMPLE_GROWTH * previous.example_count:
            return previous
        batch_size = config.get_replica_batch_size(settings.get_batch_size(example_count))
        worker_folds, total_batch_count = _assign_batches(folds, batch_size, config)
        batch_count = sum(len(fold.target_batches) for fold in worker_folds)

        def generate_batches() -> Iterator[TrainingBatch]:
            with create_progress_bar(batch_count, "Features", "batch") as progress_bar:
                for batch in builder.generate_batches(worker_folds, config.seed):
                    yield batch
                    progress_bar.update()

        if batch_count * batch_size <= MAX_IN_MEMORY_EXAMPLES:
            dataset = cache_in_memory(generate_batches(), builder.batch_spec)
            buffer_size = max(batch_count, 1)
        else:
            dataset = cache_to_disk(generate_batches(), batch_count, builder.batch_spec, config.directory)
            buffer_size = SHUFFLE_BUFFER_BATCHES
        if not settings.pretrained:
            # Every worker takes the same sample.
            sample = FoldBatches(folds[-1], [folds[-1].targets[:STANDARDIZATION_SAMPLE_SIZE]])
            self.adapt_standardization(list(builder.generate_batches([sample], config.seed)))
        steps = max(total_batch_count // config.replicas, 1)
        examples = Examples(partial(shuffle_and_repeat, dataset, buffer_size), steps, example_count)
        return replace(examples, rebuild=partial(self._cache_examples, interactions, builder, examples))


def _assign_batches(folds: Sequence[Fold], batch_size: int, config: ShardConfig) -> tuple[list[FoldBatches], int]:
    """Assign the folds' batches to the workers round-robin. Return this worker's, and the number over all workers."""
    worker_folds = []
    total_count = 0
    for fold in folds:
        batches = fold.split_targets(batch_size)
        first_index = (config.worker - total_count) % config.workers
        worker_folds.append(FoldBatches(fold, batches[first_index :: config.workers]))
        total_count += len(batches)
    return worker_folds, total_count


def _sum_sampled_odds(logits: tf.Tensor, candidates: CandidateExamples) -> tf.Tensor:
    """The gate must not see a candidate that is present only because it is the target."""
    return tf.reduce_sum(to_odds(logits) * to_float(candidates.is_sample), axis=1)


def _compute_softmax_loss(logits: tf.Tensor, candidates: CandidateExamples) -> tf.Tensor:
    log_probabilities = tf.nn.log_softmax(tf.where(candidates.is_in_softmax, logits, MASKED_LOGIT))
    return -tf.reduce_mean(tf.reduce_sum(tf.where(candidates.is_target, log_probabilities, 0.0), axis=1))
