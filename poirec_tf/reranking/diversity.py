"""Limits how often a category, a name or a revisit occurs in a list."""

from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from poirec_tf.data.taxonomy import UNKNOWN, split_categories
from poirec_tf.inference.candidates import Candidate

# The quotas apply to every run of this many consecutive results.
WINDOW_SIZE = 10
MAX_PER_CATEGORY = 3
MAX_PER_NAME = 1
MAX_REVISITS = 5


class Relaxation(IntEnum):
    """Which quotas are ignored in order to fill a short list. Each level includes the lower ones."""

    NONE = 0
    REVISITS = 1
    CATEGORIES = 2
    ALL = 3


class _Quota(NamedTuple):
    attribute: str
    value: str
    limit: int
    ignored_from: Relaxation


_REVISIT_QUOTA = _Quota("revisit", "", MAX_REVISITS, Relaxation.REVISITS)


class DiverseSelection:
    """A list that grows greedily within the quotas. Its order doesn't depend on its length `k`.

    Attributes:
      candidates: Those selected so far.
    """

    def __init__(self, k: int) -> None:
        self.candidates: list[Candidate] = []
        self._k = k
        self._poi_ids: set[str] = set()
        self._selected_quotas: list[list[_Quota]] = []
        self._window_counts: defaultdict[_Quota, int] = defaultdict(int)

    @property
    def is_full(self) -> bool:
        """Whether `k` candidates are selected."""
        return len(self.candidates) == self._k

    def extend(self, candidates: Iterable[Candidate], max_relaxation: Relaxation) -> None:
        """Append candidates until the list is full. Those that it already holds are ignored.

        Args:
          candidates: Sorted by descending score. Only as many as are needed are consumed.
          max_relaxation: While the list is short, the skipped candidates are tried again at each level up to this one.
        """
        for relaxation in list(Relaxation)[: max_relaxation + 1]:
            skipped = []
            for candidate in candidates:
                if not self._try_append(candidate, relaxation):
                    skipped.append(candidate)
                elif self.is_full:
                    return
            candidates = skipped

    def _try_append(self, candidate: Candidate, relaxation: Relaxation) -> bool:
        if candidate.poi_id in self._poi_ids:
            return False
        quotas = _get_quotas(candidate)
        for quota in quotas:
            if self._window_counts[quota] >= quota.limit and relaxation < quota.ignored_from:
                return False
        self.candidates.append(candidate)
        self._poi_ids.add(candidate.poi_id)
        self._selected_quotas.append(quotas)
        for quota in quotas:
            self._window_counts[quota] += 1
        if len(self.candidates) >= WINDOW_SIZE:
            for quota in self._selected_quotas[-WINDOW_SIZE]:
                self._window_counts[quota] -= 1
        return True


def _get_quotas(candidate: Candidate) -> list[_Quota]:
    """Return the quotas that a candidate counts towards. Without a category, its subkind stands in for one."""
    quotas: list[_Quota] = []
    if candidate.category:
        quotas += _get_category_quotas(candidate.category)
    elif candidate.kind != UNKNOWN:
        quotas.append(_Quota("category", candidate.subkind, MAX_PER_CATEGORY, Relaxation.CATEGORIES))
    if candidate.name:
        quotas.append(_Quota("name", candidate.name.lower(), MAX_PER_NAME, Relaxation.ALL))
    if not candidate.is_new:
        quotas.append(_REVISIT_QUOTA)
    return quotas


@lru_cache(maxsize=2**12)
def _get_category_quotas(label: str) -> frozenset[_Quota]:
    categories = map(str.lower, split_categories(label))
    return frozenset(_Quota("category", category, MAX_PER_CATEGORY, Relaxation.CATEGORIES) for category in categories)
