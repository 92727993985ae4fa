"""Classification of places into kinds, by publishers' category codes and by the words of free text.

`kinds.yaml` has the subkinds and their words, and `category_codes.yaml` the codes.
"""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import yaml

from poirec_tf.data.arrays import Array
from poirec_tf.errors import PoirecError, format_close_matches

HOME = "home"
UNKNOWN = "unknown"
# The kinds whose visits reveal a person's health, faith, sexuality or hardship.
SENSITIVE = ("health", "worship", "intimate")
# Separates the categories of a list, in syntax that Python and RE2 share. It splits `Café-Bakery`, but not `Drive-in`.
CATEGORY_SEPARATOR = r"\s*[,;|:>]\s*|-([A-Z])"

_CACHE_SIZE = 2**16
_WORD = re.compile(r"[^\s!-/:-@\[-`{-~\u2010-\u206f\u3000-\u303f\x00-\x1f]+")
_COMBINING_ACCENT = re.compile("[\u0300-\u036f]")
# Thai, Korean, Japanese and Chinese, whose words are not separated by spaces.
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0e7f\u1100-\u11ff\u3040-\u30ff\u3400-\u9fff]")
# Foursquare's former top level, as in `Home / Work / Other:Gym`, is uninformative where a child follows.
_MIXED_PARENT = re.compile(r"^\W*homes?\W+work\W+others?\s*[:>]", re.IGNORECASE)
# Separates a name from its location, as in `Starbucks - Penn Station`.
_NAME_SEPARATOR = re.compile(r" [-\N{EN DASH}] |[@(,\N{EM DASH}]| at ")
_BRANCH_NUMBER = r" \d+$"
_SNAKE_CASE = re.compile(r"[a-z0-9]+(_[a-z0-9]+)+")

_Words = tuple[str, ...]


class Subkind(NamedTuple):
    """An entry of `kinds.yaml`, which documents the fields."""

    words: str = ""
    hours: str = ""
    stay: int = 45


class _CodeTable(NamedTuple):
    """The content of `category_codes.yaml`, which documents the fields."""

    subkinds: dict[_Words, str]
    prefixes: dict[str, str]
    suffixes: dict[str, str]
    generic: frozenset[str]
    path_separator: re.Pattern[str]


def _load_yaml(file_name: str) -> Any:
    return yaml.safe_load(resources.files(__package__).joinpath(file_name).read_bytes())


@functools.cache
def load_subkinds() -> dict[str, Subkind]:
    """Return every subkind by name, such as `food/cafe`. A bare kind is one too, with the default fields."""
    entries = _load_yaml("kinds.yaml")
    bare_kinds = {UNKNOWN: Subkind(hours="09:00-22:00"), **dict.fromkeys(map(get_kind, entries), Subkind())}
    return bare_kinds | {name: Subkind(**entry) for name, entry in entries.items()}


@functools.cache
def _load_code_table() -> _CodeTable:
    table = _load_yaml("category_codes.yaml")

    def invert_section(section: str) -> dict[str, str]:
        return {code: subkind for subkind, codes in table[section].items() for code in codes.split()}

    return _CodeTable(
        subkinds={_normalize_code(code.split("_")): subkind for code, subkind in invert_section("codes").items()},
        prefixes=invert_section("prefixes"),
        suffixes=invert_section("suffixes"),
        generic=frozenset(table["generic"].split()),
        path_separator=re.compile(rf"[,;|]\s*(?=(?:{'|'.join(table['roots'])})\s*(?:[>,;|]|$))"),
    )


def _normalize_code(words: Iterable[str]) -> _Words:
    """Return a key that `bars_and_pubs`, `Bar & Pub` and `bar_or_pub` share."""
    return tuple(_singularize_word(word) for word in words if word not in ("and", "or"))


def _singularize_word(word: str) -> str:
    return f"{word[:-3]}y" if word.endswith("ies") else word.removesuffix("s")


def get_kind(subkind: str) -> str:
    """Return the kind of a subkind: `food` for `food/cafe`."""
    return subkind.partition("/")[0]


def get_kinds(subkinds: Array) -> Array:
    """Return the kind of each subkind."""
    return _map_distinct(subkinds, get_kind)


def is_home(subkinds: Array) -> Array:
    """Return a mask of the subkinds whose kind is `home`."""
    return np.asarray(get_kinds(subkinds) == HOME, bool)


def list_kinds() -> list[str]:
    """Return the names of the kinds, without their subkinds."""
    return [name for name in load_subkinds() if "/" not in name]


def validate_kind(name: str, parameter: str) -> str:
    """Return the kind or subkind in lower case. Raise `PoirecError`, naming `parameter`, if it does not exist."""
    if name.lower() not in load_subkinds():
        raise PoirecError(f"{parameter}: there is no kind {name!r}. {format_close_matches(name, list_kinds(), 30)}")
    return name.lower()


def split_categories(text: str) -> list[str]:
    """Split a list or a path of categories."""
    return re.sub(CATEGORY_SEPARATOR, r"|\1", text).split("|")


def _tokenize_text(text: str) -> _Words:
    """Return the words in lower case, without accents or punctuation."""
    return tuple(_WORD.findall(_COMBINING_ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold()))))


def normalize_text(text: str) -> str:
    """Return the words of `text` joined by spaces, in lower case and without accents or punctuation."""
    return " ".join(_tokenize_text(text))


class KindClassifier:
    """Maps categories and names to subkinds, or to `UNKNOWN`.

    Args:
      extra_words: Kind or subkind -> additional words. They take precedence over the built-in words and codes.

    Attributes:
      classify_category: Returns the subkind of one category, or of a list or path of categories. It is cached.
      classify_name: Returns the subkind of one place name. It is cached.
    """

    def __init__(self, extra_words: Mapping[str, Sequence[str]] | None = None) -> None:
        self._user_phrases = {
            _tokenize_text(phrase): subkind for subkind, phrases in (extra_words or {}).items() for phrase in phrases
        }
        self._whole_texts = dict(self._user_phrases)
        self._phrases: dict[_Words, str] = {}
        self._weak_phrases: set[_Words] = set()
        for subkind, entry in load_subkinds().items():
            for phrase in filter(None, entry.words.split(", ")):
                words = _tokenize_text(phrase)
                (self._whole_texts if phrase.startswith("=") else self._phrases).setdefault(words, subkind)
                if phrase.startswith("~") and words not in self._user_phrases:
                    self._weak_phrases.add(words)
        self._phrases |= self._user_phrases
        self._max_phrase_length = max(map(len, self._phrases))
        unspaced = [words[0] for words in self._phrases if len(words) == 1 and _UNSPACED_SCRIPT.search(words[0])]
        self._unspaced_words = re.compile("|".join(sorted(map(re.escape, unspaced), key=len, reverse=True)))
        self.classify_category = functools.lru_cache(_CACHE_SIZE)(self._classify_category)
        self.classify_name = functools.lru_cache(_CACHE_SIZE)(self._classify_name)

    def classify_categories(self, texts: pd.Series) -> Array:
        """Return the subkind of each category."""
        return _map_distinct(texts, self.classify_category)

    def classify_names(self, texts: pd.Series) -> Array:
        """Return the subkind of each name."""
        # Removing the branch numbers first leaves fewer distinct names.
        return _map_distinct(texts.astype(str).str.replace(_BRANCH_NUMBER, "", regex=True), self.classify_name)

    def _classify_name(self, text: str) -> str:
        parts = _NAME_SEPARATOR.split(re.sub(_BRANCH_NUMBER, "", text))
        return _select_subkind([self._classify_words(_tokenize_text(part)) for part in parts])

    def _classify_category(self, text: str) -> str:
        """Of a list, use the first informative category. Of a path such as `Food:Pizza`, use the last."""
        words = _tokenize_text(text)
        if not words or words in self._user_phrases:
            return self._user_phrases.get(words, UNKNOWN)
        codes = _load_code_table()
        if ">" in text:
            return _select_subkind([self._classify_path(path) for path in codes.path_separator.split(text)])
        parts = split_categories(_MIXED_PARENT.sub("", text))
        if ":" in text:
            parts.reverse()
        subkind = _select_subkind([self._classify_label(part) for part in parts if part not in codes.generic])
        if subkind != UNKNOWN:
            return subkind
        return _select_subkind([self._classify_label(part) for part in parts if part in codes.generic])

    def _classify_path(self, path: str) -> str:
        """Use the deepest node that has a code. The words below it may refine its kind, or make it sensitive."""
        nodes = [node.strip() for node in _MIXED_PARENT.sub("", path).split(">")][::-1]
        subkinds = [_select_subkind(list(map(self._classify_label, split_categories(node)))) for node in nodes]
        if self._find_code(nodes[-1]) is None or any(self._has_user_phrase(_tokenize_text(node)) for node in nodes):
            return _select_subkind(subkinds)
        depth, anchor = next((depth, code) for depth, node in enumerate(nodes) if (code := self._find_code(node)))
        refinements = [subkind for subkind in subkinds[:depth] if get_kind(subkind) in (get_kind(anchor), *SENSITIVE)]
        return _select_subkind([*refinements, anchor])

    def _classify_label(self, label: str) -> str:
        """Classify one category: by the user's words, its code, its code's affixes, and then the built-in words."""
        words = _tokenize_text(label)
        if self._has_user_phrase(words):
            return self._classify_words(words)
        if subkind := self._find_code(label):
            return subkind
        subkind = self._classify_words(words)
        if not _SNAKE_CASE.fullmatch(label) or get_kind(subkind) in SENSITIVE:
            return subkind
        codes = _load_code_table()
        affix_subkind = codes.prefixes.get(words[0]) or codes.suffixes.get(_singularize_word(words[-1]))
        return affix_subkind if affix_subkind and get_kind(affix_subkind) != get_kind(subkind) else subkind

    def _find_code(self, label: str) -> str | None:
        return _load_code_table().subkinds.get(_normalize_code(_tokenize_text(label)))

    def _has_user_phrase(self, words: _Words) -> bool:
        return bool(self._user_phrases) and any(phrase in self._user_phrases for phrase in self._find_phrases(words))

    def _classify_words(self, words: _Words) -> str:
        """Use the last informative phrase, which is the head noun in English: `Museum Café` is a café."""
        if words in self._whole_texts:
            return self._whole_texts[words]
        phrases = self._find_phrases(words)
        strong_phrases = [phrase for phrase in phrases if phrase not in self._weak_phrases]
        return _select_subkind([self._phrases[phrase] for phrase in reversed(strong_phrases or phrases)])

    def _find_phrases(self, words: _Words) -> list[_Words]:
        """Return the known phrases from left to right, less those that lie inside a longer one."""
        text = " ".join(words)
        if _UNSPACED_SCRIPT.search(text):
            words = tuple(self._unspaced_words.sub(r" \g<0> ", text).split())
        phrases = []
        covered_until = 0
        for start in range(len(words)):
            for end in range(min(start + self._max_phrase_length, len(words)), max(start, covered_until), -1):
                phrase = words[start:end]
                if phrase not in self._phrases:
                    phrase = (*phrase[:-1], phrase[-1].removesuffix("s"))
                if phrase in self._phrases:
                    phrases.append(phrase)
                    covered_until = end
                    break
        return phrases


_KIND_PRIORITIES = {HOME: 0, **dict.fromkeys(SENSITIVE, 1), UNKNOWN: 3}


def _select_subkind(subkinds: list[str]) -> str:
    """Return the first known subkind, unless a later one is a home or sensitive: missing those does the most harm."""
    return min(subkinds, key=lambda subkind: _KIND_PRIORITIES.get(get_kind(subkind), 2), default=UNKNOWN)


def _map_distinct(texts: pd.Series | Array, function: Callable[[str], str]) -> Array:
    """Apply `function` once to each distinct text, and return its result for every row."""
    codes, distinct_texts = pd.factorize(texts)
    return np.asarray(np.array([function(text) for text in distinct_texts.tolist()], object)[codes])


@functools.cache
def get_default_classifier() -> KindClassifier:
    """Return the shared classifier that has no extra words."""
    return KindClassifier()
