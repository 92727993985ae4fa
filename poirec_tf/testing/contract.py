"""The tests that every model must pass."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from poirec_tf.config import load_config
from poirec_tf.data.arrays import HOUR
from poirec_tf.data.checkins import Checkins
from poirec_tf.data.io.reader import read_checkins
from poirec_tf.data.splits import TEST, split_rows
from poirec_tf.evaluation.outcomes import predict
from poirec_tf.graph.signatures import Tensors, fill_default_inputs
from poirec_tf.models import get_model_name
from poirec_tf.registry.saved_model import SavedModelRunner, write_saved_model
from poirec_tf.testing import c_api_runner
from poirec_tf.testing.fixtures import START_TIMESTAMP, build_request, make_cyclic_checkins, run_search, search_ids
from poirec_tf.training.fitting import build_training_interactions, fit_model
from poirec_tf.training.results import TrainingResult

HISTORY = ["p0", "p1", "p2", "p3", "hub", "p0", "p1"]
PUBLIC_PLACE_COUNT = 33
PRIVATE_HOME: dict[str, Any] = {
    "poi_id": "the-flat",
    "latitude": 48.8712,
    "longitude": 2.3917,
    "category": "Casa",
    "name": "Flat of Two",
}
CLOSED_PLACE: dict[str, Any] = {"poi_id": "closed-bar", "latitude": 48.86, "longitude": 2.36, "category": "Bar"}
# For a model with early stopping. One with an annealed learning rate runs its whole schedule.
MAX_EPOCHS = 6
INVALID_ARGUMENT = 3  # The status code that TF Serving reports as HTTP 400.


def _build_checkins() -> Checkins:
    """Return the cyclic check-ins, plus two users' visits to a private home and to a closed place."""
    extra_visits = [
        place | {"user_id": user_id, "timestamp": START_TIMESTAMP - HOUR * hours_earlier, "split": "train"}
        for user_id in ("u6", "u7")
        for hours_earlier, place in enumerate([PRIVATE_HOME, CLOSED_PLACE] * 2, 1)
    ]
    checkins = pd.concat([make_cyclic_checkins(), pd.DataFrame(extra_visits)])
    places = pd.DataFrame([PRIVATE_HOME | {"closed": False}, CLOSED_PLACE | {"closed": True}])
    return read_checkins(checkins, places)


def run_with_c_api(export: SavedModelRunner, *calls: tuple[str, Tensors]) -> Any:
    """Run (signature name, inputs) calls in a `c_api_runner` subprocess, and return its list of results."""
    encoded_calls = []
    for signature_name, inputs in calls:
        signature = export.signatures[signature_name]
        encoded_inputs = {
            info.name: (info.dtype, inputs[key].shape, inputs[key].ravel().tolist())
            for key, info in signature.inputs.items()
        }
        output_names = {key: info.name for key, info in signature.outputs.items()}
        encoded_calls.append({"inputs": encoded_inputs, "outputs": output_names})
    job = {
        "library_directory": str(Path(tf.__file__).parent),
        "export_directory": str(export.path),
        "calls": encoded_calls,
    }
    command = [sys.executable, c_api_runner.__file__]
    result = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def _assert_finite_and_descending(scores: Any) -> None:
    assert np.isfinite(scores).all()
    assert (np.diff(scores) <= 0).all()


class ModelContract:
    """A pytest suite for one model. Inherit from it and set `model`. All tests share one training and one export.

    Attributes:
      model: A built-in model's name, or a `Model` subclass.
      settings: Overrides, such as {"model.dim": 16}, which make a large model fast to test.
      c_api_signatures: The signatures that are run through the C API.
    """

    model: Any = None
    settings: ClassVar[dict[str, Any]] = {}
    c_api_signatures: ClassVar[tuple[str, ...]] = ("search",)

    @pytest.fixture(scope="class")
    @classmethod
    def training(cls, tmp_path_factory: pytest.TempPathFactory) -> TrainingResult:
        """The model, fitted on the training rows."""
        config = load_config(model=get_model_name(cls.model), settings=cls.settings)
        checkins = _build_checkins()
        split = split_rows(checkins.rows, config.split)
        epochs = None if getattr(config.model, "anneal", False) else MAX_EPOCHS
        interactions = build_training_interactions(split, checkins.listed, config)
        fitted = fit_model(config, interactions, tmp_path_factory.mktemp("workspace"), None, epochs)
        return TrainingResult(config, checkins, split, fitted, fitted, {}, {})

    @pytest.fixture(scope="class")
    @classmethod
    def export(cls, training: TrainingResult, tmp_path_factory: pytest.TempPathFactory) -> SavedModelRunner:
        """The model, saved and loaded again."""
        version_directory = tmp_path_factory.mktemp("export") / "1"
        write_saved_model(training.final.graph, training.build_metadata(), version_directory)
        return SavedModelRunner(version_directory)

    def test_learns_cyclic_pattern(self, training: TrainingResult, export: SavedModelRunner) -> None:
        """HR@5 is far above that of a random ranking, which is 5 in 33."""
        outcomes = predict(export, training.split.rows, training.split.select_targets(TEST))
        assert outcomes.compute_metrics()["hr@5"] > 0.75

    def test_unknown_user_is_scored_from_history(self, export: SavedModelRunner) -> None:
        """The next stop of a route is predicted without a user vector."""
        history = ["p20", "p21", "p22", "p23", "hub", "p20", "p21"]
        assert "p22" in search_ids(export, user_id="unknown-user", poi_ids=history, k=5)

    @pytest.mark.parametrize("history", [[], ["unknown"], ["p0", "unknown"], HISTORY * 1500], ids=len)
    @pytest.mark.parametrize("user_id", ["", "u0"])
    def test_any_history_returns_k_places(self, export: SavedModelRunner, history: list[str], user_id: str) -> None:
        """Empty, unknown and very long histories all get a full, sorted list."""
        outputs = run_search(export, {"user_id": user_id, "poi_ids": history})
        assert len(set(outputs["poi_ids"][0]) - {""}) == 10
        _assert_finite_and_descending(outputs["scores"])

    def test_k_above_catalogue_size_is_padded(self, export: SavedModelRunner) -> None:
        """Each public place is returned once, followed by empty ids."""
        outputs = run_search(export, {"user_id": "u0", "poi_ids": HISTORY, "k": 50})
        poi_ids = list(outputs["poi_ids"][0])
        assert sorted(poi_ids[:PUBLIC_PLACE_COUNT]) == sorted(make_cyclic_checkins().poi_id.unique())
        assert poi_ids[PUBLIC_PLACE_COUNT:] == [""] * (50 - PUBLIC_PLACE_COUNT)
        _assert_finite_and_descending(outputs["scores"])

    def test_scores_do_not_depend_on_batching(self, export: SavedModelRunner) -> None:
        """Neither padding nor the other queries of a batch change a result."""
        query = {"user_id": "u0", "poi_ids": HISTORY, "now": START_TIMESTAMP + 10**5}
        times = [START_TIMESTAMP + HOUR * step for step in range(len(HISTORY))]
        padded_query = query | {
            "poi_ids": ["", *HISTORY[:3], "", *HISTORY[3:]],
            "times": [0, *times[:3], 0, *times[3:]],
        }
        longer_query = {"poi_ids": ["x", "p9", "y"] * 40, "k": 40, "categories": ["Bar"], "new_only": True}
        expected = run_search(export, query)
        batched = run_search(export, longer_query, query, padded_query, {})
        for row in (1, 2):
            np.testing.assert_allclose(batched["scores"][row, :10], expected["scores"][0], rtol=1e-4, atol=1e-5)
            assert list(batched["poi_ids"][row]) == [*expected["poi_ids"][0], *[""] * 30]

    def test_closed_place_is_never_returned(self, export: SavedModelRunner) -> None:
        """A closed place is excluded even for a frequent visitor."""
        closed_id = CLOSED_PLACE["poi_id"]
        assert closed_id not in search_ids(export, user_id="u6", poi_ids=[closed_id, "p24"] * 5, k=99)

    def test_private_place_is_not_returned_unless_in_history(self, export: SavedModelRunner) -> None:
        """A resident's user id alone does not retrieve their home."""
        assert PRIVATE_HOME["poi_id"] not in search_ids(export, user_id="u6", poi_ids=["p24"], k=99)

    def test_private_place_is_described_like_unknown_place(self, export: SavedModelRunner) -> None:
        """Guessing a home's id reveals neither its labels nor its position."""
        home_id = PRIVATE_HOME["poi_id"]
        home_outputs = run_search(export, {"poi_ids": [home_id], "include": [home_id], "k": 1})
        unknown_outputs = run_search(export, {"poi_ids": ["unknown"], "include": ["unknown"], "k": 1})
        for name in ("names", "poi_categories", "latitudes", "longitudes"):
            assert home_outputs[name].tolist() == unknown_outputs[name].tolist()

    def test_radius_filter_does_not_locate_private_place(self, export: SavedModelRunner) -> None:
        """A search around a home's true position does not match it."""
        circle = {"latitude": PRIVATE_HOME["latitude"], "longitude": PRIVATE_HOME["longitude"], "radius_km": 0.1}
        assert search_ids(export, poi_ids=[PRIVATE_HOME["poi_id"]], **circle) == []

    def test_export_files_omit_private_attributes(self, export: SavedModelRunner) -> None:
        """A home's name and latitude are in no file."""
        contents = b"".join(path.read_bytes() for path in export.path.rglob("*") if path.is_file())
        assert PRIVATE_HOME["name"].encode() not in contents
        assert np.float32(PRIVATE_HOME["latitude"]).tobytes() not in contents

    def test_export_scores_equal_evaluated_scores(self, training: TrainingResult, export: SavedModelRunner) -> None:
        """The reloaded SavedModel scores as the in-memory graph does."""
        rows = training.split.rows
        targets = training.split.select_targets(TEST)
        expected = predict(training.measured.graph, rows, targets, "next+now")
        actual = predict(export, rows, targets, "next+now")
        np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-4, atol=1e-5)

    def test_graph_requires_neither_xla_nor_python(self, export: SavedModelRunner) -> None:
        """Stock TF Serving has neither."""
        graph = (export.path / "saved_model.pb").read_bytes()
        assert b"StatefulPartitionedCall" in graph  # Op names are readable in the file.
        must_compile_attribute = b"_XlaMustCompile\x12\x02(\x01"  # Serialized with the value true.
        for marker in (b"PyFunc", b"XlaLaunch", must_compile_attribute):
            assert marker not in graph

    @pytest.mark.skipif(sys.platform != "linux", reason="loads the wheel's Linux libraries")
    def test_c_api_matches_python(self, export: SavedModelRunner) -> None:
        """TF Serving's loader returns the same results, and rejects invalid inputs as InvalidArgument."""
        inputs = fill_default_inputs(build_request({"user_id": "u0", "poi_ids": HISTORY}, {"poi_ids": ["x"]}))
        *results, milliseconds_result, wrong_rank_result = run_with_c_api(
            export,
            *((name, inputs) for name in self.c_api_signatures),
            ("search", inputs | {"times": inputs["times"] * 1000}),
            ("search", inputs | {"poi_ids": inputs["poi_ids"][0]}),
        )
        expected = export.run("search", inputs)
        for result in results:
            assert result["poi_ids"] == [poi_id.decode() for poi_id in expected["poi_ids"].ravel()]
            np.testing.assert_allclose(result["scores"], expected["scores"].ravel(), rtol=1e-4, atol=1e-5)
        assert milliseconds_result["code"] == INVALID_ARGUMENT
        assert "`times` must be Unix seconds" in milliseconds_result["error"]
        assert wrong_rank_result["code"] == INVALID_ARGUMENT
        assert "`poi_ids` must be" in wrong_rank_result["error"]
