"""The default model's settings, whose defaults depend on whether it starts from pretrained weights."""

from typing import Any

from pydantic import Field, model_validator

from poirec_tf.models.base import LearningSettings, override_default
from poirec_tf.models.fusion.features.registry import Group

PRETRAINED_UNITS = 64
FROM_SCRATCH_DEFAULTS = {
    "epochs": 8,
    "learning_rate": 0.005,
    "weight_decay": 0.6,
    "max_examples": 200_000,
    "min_steps": 100,
}
# An extended fit learns from this share of the training rows, within these bounds.
EXTENDED_EXAMPLE_SHARE = 0.3
MIN_EXTENDED_EXAMPLES = 24_000
MAX_EXTENDED_EXAMPLES = 100_000


def build_extended_fit(row_count: int) -> dict[str, float]:
    """Return the settings that change in the second fit of pretrained weights, for `row_count` training rows."""
    example_count = min(max(int(EXTENDED_EXAMPLE_SHARE * row_count), MIN_EXTENDED_EXAMPLES), MAX_EXTENDED_EXAMPLES)
    return {"epochs": 4, "learning_rate": 0.003, "max_examples": example_count}


class FusionSettings(LearningSettings):
    """The defaults fine-tune the shipped weights."""

    epochs: int = override_default(LearningSettings, "epochs", 2)
    batch_size: int = override_default(LearningSettings, "batch_size", 256)
    min_steps: int = override_default(LearningSettings, "min_steps", 20)
    learning_rate: float = override_default(LearningSettings, "learning_rate", 0.002)
    weight_decay: float = override_default(LearningSettings, "weight_decay", 0.1)
    anneal: bool = override_default(LearningSettings, "anneal", True)
    pretrained: bool | str = Field(True, description="Start from the shipped weights, a file of weights, or scratch.")
    units: int = Field(PRETRAINED_UNITS, ge=2, description="The width of the networks. Any other starts from scratch.")
    dropout: float = Field(0.1, ge=0, lt=1, description="The dropout rate of the query's summary.")
    history: int = Field(1500, ge=1, description="How many of the last check-ins are read. At least 2 are.")
    shortlist: int = Field(192, ge=1, description="How many unvisited places are scored for a query.")
    negatives: int = Field(39, ge=1, description="Unvisited places drawn for each training row.")
    max_examples: int = Field(16_000, ge=1, description="Rows that the networks learn from. The counts use all rows.")
    without: tuple[Group, ...] = Field((), description="Groups of features to leave out, for ablations.")

    @model_validator(mode="before")
    @classmethod
    def _apply_from_scratch_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The shipped weights have one width, and rely on every feature."""
        pretrained = values.get("pretrained", True)
        is_incompatible = values.get("units", PRETRAINED_UNITS) != PRETRAINED_UNITS or values.get("without")
        if not pretrained or (not isinstance(pretrained, str) and is_incompatible):
            return FROM_SCRATCH_DEFAULTS | values | {"pretrained": False}
        return values
