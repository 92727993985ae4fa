"""A whole benchmark: split the data, run the trials, and write the tables."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from poirec_tf.benchmark.planning import Trial, plan_trials
from poirec_tf.benchmark.plots import plot_results
from poirec_tf.benchmark.protocols import ProtocolInput, count_split
from poirec_tf.benchmark.published import PublishedResult, find_published_dataset
from poirec_tf.benchmark.report import (
    METHOD_NOTE,
    build_counts_table,
    build_result_tables,
    render_latex,
    render_markdown,
)
from poirec_tf.benchmark.scheduling import run_trials
from poirec_tf.benchmark.studies import Study
from poirec_tf.benchmark.summary import append_published_results, summarize_results
from poirec_tf.benchmark.trials import TrialData, TrialResult, TrialStore, collect_versions
from poirec_tf.data.arrays import sample_rows
from poirec_tf.data.fingerprints import compute_fingerprint
from poirec_tf.data.splits import PARTS, TEST, split_checkins
from poirec_tf.errors import PoirecError
from poirec_tf.utils.files import replace_atomically, write_text


@dataclass(frozen=True)
class BenchmarkOptions:
    """The choices of one benchmark, besides its data and its variants.

    Attributes:
      protocol: The protocol's name, or None.
      seed_count: None uses the study's default.
      part: `valid` or `test`. None uses the study's default.
      scored_only: Whether to predict only the protocol's targets, and not every held-out row.
      reference_label: The variant that the others are tested against. None uses each table's first.
      config_path: As in `plan_trials`.
      overrides: As in `plan_trials`.
    """

    protocol: str | None = None
    seed_count: int | None = None
    part: str | None = None
    scored_only: bool = True
    reference_label: str | None = None
    config_path: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)


class Benchmark:
    """A study on one split data set. Construction validates and splits, and `run` trains.

    Attributes:
      counts_table: The sizes of the split, beside the published ones.

    Raises:
      PoirecError: If a model or setting is invalid, or the split has nothing to evaluate.
    """

    def __init__(self, protocol_input: ProtocolInput, study: Study, options: BenchmarkOptions) -> None:
        self._study = study
        self._options = options
        self._part = options.part or study.part
        seed_count = options.seed_count or study.seed_count
        self._trials = plan_trials(study, seed_count, options.config_path, protocol_input.settings, options.overrides)

        config = self._trials[0].config  # The trials differ only in their seed and model.
        checkins = protocol_input.checkins
        split = replace(split_checkins(checkins, config.split), spread=None)
        targets = split.select_targets(PARTS.index(self._part), options.scored_only)
        if not len(targets):
            raise PoirecError(f"The split by {split.by} of {checkins.source} has no {self._part} targets to evaluate.")
        # Unlike `train`, a benchmark samples its targets only when given a number.
        if isinstance(config.evaluation.max_queries, int):
            targets = sample_rows(targets, config.evaluation.max_queries)
        self._data = TrialData(split, checkins.listed, targets, compute_fingerprint(checkins))

        self._counts = protocol_input.counts | count_split(split)
        self._dataset = find_published_dataset(options.protocol, self._counts)
        method = f"the {options.protocol} protocol" if options.protocol else f"a split by {split.by}"
        self.counts_table = build_counts_table(f"{checkins.source}, under {method}", self._counts, self._dataset)

    def run(self, output_directory: Path, job_count: int = 1) -> str:
        """Run the trials that `output_directory` lacks, write the outputs there, and return the results in Markdown."""
        store = TrialStore(output_directory / "trials", self._data)
        run_trials(store, self._trials, job_count)

        results: dict[str, dict[str, list[TrialResult]]] = {}
        for trial in self._trials:
            results.setdefault(trial.table, {}).setdefault(trial.label, []).append(store.load_result(trial.config))
        summary = summarize_results(results, self._options.reference_label)
        summary = append_published_results(summary, self._select_comparable_results())
        result_tables = build_result_tables(summary, self._part)
        results_markdown = f"{render_markdown(result_tables)}\n{METHOD_NOTE}\n"

        output_path = output_directory / self._study.name
        write_text(output_path.with_suffix(".md"), f"{render_markdown([self.counts_table])}\n{results_markdown}")
        write_text(output_path.with_suffix(".tex"), render_latex([self.counts_table, *result_tables]))
        write_text(
            output_path.with_suffix(".csv"), summary.to_csv(index=False, float_format="%.6g", lineterminator="\n")
        )
        write_text(output_path.with_suffix(".json"), json.dumps(self._build_manifest(store), indent=2))
        with replace_atomically(output_path.with_suffix(".png")) as temporary_path:
            plot_results(summary, self._study.is_sweep).savefig(temporary_path, dpi=130)
        return results_markdown

    def _select_comparable_results(self) -> Sequence[PublishedResult]:
        """Return the published results only if the counts match and exactly the test targets were evaluated."""
        if self._dataset is None or self._dataset.find_mismatches(self._counts):
            return []
        has_test_targets = self._data.targets.tolist() == self._data.split.select_targets(TEST).tolist()
        return self._dataset.results if has_test_targets else []

    def _build_manifest(self, store: TrialStore) -> dict[str, Any]:
        def describe_trial(trial: Trial) -> dict[str, Any]:
            directory = store.get_trial_directory(trial.config).relative_to(store.directory.parent)
            return {
                "table": trial.table,
                "model": trial.label,
                "seed": trial.config.seed,
                "directory": directory.as_posix(),
            }

        return {
            "protocol": self._options.protocol,
            "part": self._part,
            "scored_only": self._options.scored_only,
            "dataset": self._dataset.name if self._dataset else None,
            "counts": self._counts,
            "published_counts": self._dataset.counts if self._dataset else None,
            "data_fingerprint": self._data.fingerprint,
            "versions": collect_versions(),
            "trials": [describe_trial(trial) for trial in self._trials],
        }
