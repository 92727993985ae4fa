"""Weights the candidates that match a user's stated interests."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from poirec_tf.inference.candidates import Candidate
from poirec_tf.inference.kind_rules import expand_kinds

# An interest's weight would raise its candidates to this share of the total score, so a rare one weighs more.
TARGET_SCORE_SHARE = 0.04
MIN_INTEREST_WEIGHT = 2.2
MAX_INTEREST_WEIGHT = 5.0
# This many visits halve the weight's excess over 1.
HALF_LIFE_VISITS = 10


class Interest(NamedTuple):
    """An interest's `text`, with the `subkinds` that it denotes. If there are none, it is words of a category."""

    text: str
    subkinds: frozenset[str]

    def is_match(self, category: str, subkind: str) -> bool:
        """Return whether a place with these labels is of interest."""
        if self.subkinds:
            return subkind in self.subkinds
        words = _split_words(self.text)
        return bool(words) and words <= _split_words(category)


def parse_interest(text: str) -> Interest:
    """Read a kind, a subkind, or words of a category."""
    return Interest(text, expand_kinds([text.casefold()]))


def compute_interest_weights(
    candidates: Sequence[Candidate], interests: Sequence[Interest], visit_count: int
) -> list[float]:
    """Return each candidate's weight: that of the rarest interest that it matches, or 1."""
    if not interests:
        return [1.0] * len(candidates)
    score_by_labels = defaultdict[tuple[str, str], float](float)
    for candidate in candidates:
        score_by_labels[candidate.category, candidate.subkind] += candidate.score
    target_score = TARGET_SCORE_SHARE * sum(score_by_labels.values())
    decay = 0.5 ** (visit_count / HALF_LIFE_VISITS)

    weights = dict.fromkeys(score_by_labels, 1.0)
    for interest in interests:
        matches = [labels for labels in score_by_labels if interest.is_match(*labels)]
        score = sum(score_by_labels[labels] for labels in matches)
        ratio = target_score / score if score > 0 else 0.0
        initial_weight = max(MIN_INTEREST_WEIGHT, min(ratio, MAX_INTEREST_WEIGHT))
        for labels in matches:
            weights[labels] = max(weights[labels], 1 + (initial_weight - 1) * decay)
    return [weights[candidate.category, candidate.subkind] for candidate in candidates]


@lru_cache(maxsize=2**12)
def _split_words(text: str) -> frozenset[str]:
    """Return the words in lower case and without a plural s, as the `categories` filter compares them."""
    return frozenset(word.removesuffix("s") for word in re.findall(r"[^\W_]+", text.casefold()))
