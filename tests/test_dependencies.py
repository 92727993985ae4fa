"""The declared requirements, and the settings that TensorFlow needs on a machine with a GPU."""

import configparser
import subprocess
import sys

import pytest
import tensorflow as tf
from packaging.requirements import Requirement

from poirec_tf import Recommender
from tests.support import ROOT, SUBPROCESS_ENV


def read_requirements(section, option):
    """Return the requirements of one option of setup.cfg by package name. A missing option has none."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    requirements = map(Requirement, setup.get(section, option, fallback="").strip().splitlines())
    return {requirement.name: requirement for requirement in requirements}


@pytest.mark.parametrize(
    ("section", "option", "package", "incompatible_version"),
    [
        pytest.param("options", "install_requires", "opening-hours-py", "1.1.6", id="max_interval_days"),
        pytest.param("options.extras_require", "cluster", "dask", "2025.9.0", id="WorkerStartTimeoutError"),
    ],
)
def test_lower_bound_excludes_a_version_without_a_required_api(section, option, package, incompatible_version):
    assert incompatible_version not in read_requirements(section, option)[package].specifier


def test_gpu_extra_installs_cuda_for_the_required_tensorflow():
    required = read_requirements("options", "install_requires")["tensorflow"]
    extra = read_requirements("options.extras_require", "gpu")
    assert extra == {"tensorflow": Requirement(f"tensorflow[and-cuda]{required.specifier}")}


@pytest.mark.parametrize(("configured", "expected"), [(None, "true"), ("false", "false")])
def test_gpu_memory_growth_is_enabled_unless_it_is_configured(configured, expected):
    name = "TF_FORCE_GPU_ALLOW_GROWTH"
    env = {key: value for key, value in (SUBPROCESS_ENV | {name: configured}).items() if value is not None}
    script = f"import os, poirec_tf; print(os.environ.get({name!r}))"
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip() == expected


def test_single_threaded_session_hides_gpus(demo, monkeypatch):
    create_session = tf.compat.v1.Session
    gpu_counts = []

    def record_session(*, graph, config):
        if config.experimental.executor_type == "SINGLE_THREADED_EXECUTOR":
            gpu_counts.append(config.device_count.get("GPU"))
        return create_session(graph=graph, config=config)

    monkeypatch.setattr(tf.compat.v1, "Session", record_session)
    Recommender.load(demo / "saved_models/fusion")
    assert gpu_counts == [0]
