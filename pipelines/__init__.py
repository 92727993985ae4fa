"""Whole workflows on top of the package: studies and benchmarks. Run them from the repository."""

import poirec_tf  # noqa: F401  It must choose Keras 2 before anything imports TensorFlow.
