"""The decision to continue fine-tuning, and the size of that second fit."""

import pytest

from poirec_tf import read_checkins, simulate_city
from poirec_tf.config import load_config
from poirec_tf.data.splits import SplitSettings, split_checkins
from poirec_tf.graph.ranking_graph import RankingGraph
from poirec_tf.models import get_model_class
from poirec_tf.models.fusion.settings import build_extended_fit
from poirec_tf.training.fitting import build_training_interactions
from poirec_tf.training.validation import Validation

SPLIT = split_checkins(read_checkins(simulate_city(12_000, 600)), SplitSettings())


class SwitchableRunner:
    """Answers each task from its own graph."""

    places = 600

    def __init__(self, graph):
        self.graphs = {"next": graph, "discover": graph}

    def run(self, signature, inputs):
        return self.graphs["discover" if inputs["new_only"].all() else "next"].run(signature, inputs)


@pytest.fixture(scope="module")
def graphs():
    graphs = {}
    for name in ("popular", "counting"):
        config = load_config(model=name)
        model = get_model_class(name)(config.model, build_training_interactions(SPLIT, None, config))
        graphs[name] = RankingGraph(model, evaluation_only=True)
    return graphs


@pytest.mark.parametrize("improved_task", [None, "next", "discover"])
def test_a_gain_on_either_task_is_large(graphs, improved_task):
    runner = SwitchableRunner(graphs["popular"])
    validation = Validation(runner, SPLIT, epoch_queries=600, is_annealed=False)
    validation.score_next_places()
    validation.score_first_visits()
    runner.graphs[improved_task] = graphs["counting"]
    validation.score_next_places()
    validation.score_first_visits()
    assert validation.has_large_gain() == (improved_task is not None)


def test_the_second_fit_grows_with_the_data_within_bounds():
    example_counts = [build_extended_fit(row_count)["max_examples"] for row_count in (10**3, 200_000, 10**9)]
    assert example_counts == [24_000, 60_000, 100_000]
