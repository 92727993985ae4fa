"""The table of place profiles that every export holds. It has public places only, and no user id."""

import functools
import re
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from poirec_tf.data.arrays import Array
from poirec_tf.data.catalogue import Catalogue
from poirec_tf.data.interactions import Interactions
from poirec_tf.data.privacy import PrivacyPolicy
from poirec_tf.data.profiles.classifier import (
    CLASSES,
    EVENT_CLASS,
    NON_DESTINATION_CLASSES,
    PlaceClassifier,
    get_class_index,
    load_shipped_classifier,
)
from poirec_tf.data.profiles.doubtful_places import DOUBTFUL_PROBABILITY, find_doubtful_places
from poirec_tf.data.profiles.visit_patterns import HOURS_PER_DAY, VisitPatterns, count_visit_patterns
from poirec_tf.data.taxonomy import HOME, SENSITIVE, UNKNOWN, get_default_classifier, get_kind, normalize_text

PROFILES_PATH = Path("assets.extra") / "place_profiles.parquet"
HOUR_COLUMNS = [f"hour_{hour}" for hour in range(HOURS_PER_DAY)]
CLASS_COLUMNS = [f"class_{name}" for name in CLASSES]

# A kind is guessed at this probability.
MIN_GUESS_PROBABILITY = 0.6
# If no kind has that, the kind of a word in the name needs only this.
MIN_NAME_PROBABILITY = 0.2
# A word in a name multiplies the odds of its class by this.
NAME_WORD_ODDS = 8.0
# A place is an event venue at this probability, or if its visits are this much concentrated on the same days.
MIN_EVENT_PROBABILITY = 0.12
MIN_EVENT_BURSTINESS = 3.0
# A stadium has events on many days, so the limit is lower for a much visited place of no likely kind.
MIN_LARGE_VENUE_VISITORS = 25
MIN_LARGE_VENUE_BURSTINESS = 2.0
# A place's hours are shrunk towards its category's, and those towards its class's, with this many pseudo-visits.
HOURS_PSEUDO_COUNT = 20.0
# The hours of a place with fewer visitors would disclose when one of them came, so it gets its category's.
MIN_VISITORS_FOR_PLACE_HOURS = 5
# With fewer weighted visits in the whole log, no hours are learned.
MIN_VISITS_FOR_HOURS = 1_000
# A place is in an airport if air transport has this share of the visitors within this distance.
AIRPORT_RADIUS_KM = 0.8
MIN_AIRPORT_VISITOR_SHARE = 0.4

# Categories whose subkind is too broad to say that they are errands or event venues.
_REFINED_SUBKINDS = {
    "services/errand": re.compile(r"\b(convenience|hardware|home improvement|office suppl|bodega|kiosk)|コンビニ"),
    EVENT_CLASS: re.compile(r"\b(concert hall|stadium|arena|amphitheat)"),
}
_REFINABLE_KINDS = ("shop", "entertainment", "sport")


@functools.lru_cache(maxsize=2**12)
def refine_subkind(subkind: str, category: str) -> str:
    """Return `subkind`, unless the category makes the place an errand or an event venue."""
    if get_kind(subkind) in _REFINABLE_KINDS:
        for refined_subkind, pattern in _REFINED_SUBKINDS.items():
            if pattern.search(normalize_text(category)):
                return refined_subkind
    return subkind


def classify_category(category: str) -> str:
    """Return the refined subkind of a category, by the built-in words."""
    return refine_subkind(get_default_classifier().classify_category(category), category)


def build_place_profiles(interactions: Interactions, classifier: PlaceClassifier | None = None) -> pd.DataFrame:
    """Return one row for each open, public place.

    Args:
      classifier: Defaults to the shipped one.

    Returns:
      The columns `poi_id, name, category, latitude, longitude, visitors, subkind, is_kind_guessed,
      non_destination_probability, is_event_venue, is_in_airport`; `HOUR_COLUMNS`, each hour's visits relative to the
      place's mean hour, or NaN; and `CLASS_COLUMNS`, the class probabilities.
    """
    catalogue = interactions.catalogue
    places = catalogue.public
    place_count = len(places)
    patterns = interactions.partitions.map_sum(lambda rows: count_visit_patterns(rows, place_count))
    subkinds = np.array(list(map(refine_subkind, places.subkind.tolist(), places.category.tolist())), object)
    is_guessed = _find_guessable_places(catalogue)
    probabilities = _predict_classes(places, subkinds, is_guessed, patterns, classifier or load_shipped_classifier())
    subkinds[is_guessed] = _guess_subkinds(probabilities[is_guessed], subkinds[is_guessed])

    is_event_venue = probabilities[:, CLASSES.index(EVENT_CLASS)] >= MIN_EVENT_PROBABILITY
    may_hold_events = is_guessed | (probabilities[:, CLASSES.index("entertainment/stage")] > 0)
    is_large_unknown = (subkinds == UNKNOWN) & (patterns.visitors >= MIN_LARGE_VENUE_VISITORS)
    min_burstiness = np.where(is_large_unknown, MIN_LARGE_VENUE_BURSTINESS, MIN_EVENT_BURSTINESS)
    is_event_venue |= may_hold_events & (patterns.compute_burstiness() >= min_burstiness)
    non_destination_probabilities = probabilities[:, : len(NON_DESTINATION_CLASSES)].sum(axis=1)
    is_doubtful = find_doubtful_places(catalogue)
    non_destination_probabilities[is_doubtful] = non_destination_probabilities[is_doubtful].clip(DOUBTFUL_PROBABILITY)
    profiles = places[["poi_id", "name", "category", "latitude", "longitude", "visitors"]].assign(
        subkind=subkinds,
        is_kind_guessed=is_guessed,
        non_destination_probability=non_destination_probabilities.round(2),
        is_event_venue=is_event_venue,
        is_in_airport=_find_airport_places(catalogue, subkinds == "transport/air"),
    )
    hours = _estimate_hours(patterns, places.category, probabilities).round(2).astype(np.float32)
    learned = pd.DataFrame(np.hstack([hours, probabilities.round(2)]), columns=[*HOUR_COLUMNS, *CLASS_COLUMNS])
    is_shown = (places.poi_id != "") & ~places.closed.astype(bool)
    return pd.concat([profiles, learned], axis=1)[is_shown].reset_index(drop=True)


def write_place_profiles(profiles: pd.DataFrame, version: Path) -> None:
    """Write the table into the export in the directory `version`."""
    profiles.to_parquet(version / PROFILES_PATH, index=False)


def _find_guessable_places(catalogue: Catalogue) -> Array:
    """Return a mask of the public places whose kind neither a category nor the places table gives."""
    places = catalogue.public
    category_subkinds = PrivacyPolicy(catalogue.settings).classifier.classify_categories(places.category)
    # A name that suggests a home or a sensitive place is never overruled.
    is_protected = places.kind.isin([HOME, *SENSITIVE])
    return np.asarray((category_subkinds == UNKNOWN) & (places.stated_kind == "") & ~is_protected)


def _predict_classes(
    places: pd.DataFrame, subkinds: Array, is_guessed: Array, patterns: VisitPatterns, classifier: PlaceClassifier
) -> Array:
    """Return [places, classes] probabilities. A known subkind has 1 for its class, or all 0 if it has none."""
    class_indices = np.array(list(map(get_class_index, subkinds)))
    probabilities = (class_indices[:, None] == np.arange(len(CLASSES))).astype(np.float32)
    if is_guessed.any():
        odds = classifier.predict_classes(patterns.build_features()[is_guessed], places["name"][is_guessed].tolist())
        odds *= 1 + (NAME_WORD_ODDS - 1) * probabilities[is_guessed]
        probabilities[is_guessed] = odds / odds.sum(axis=1, keepdims=True)
    return np.asarray(probabilities)


def _guess_subkinds(probabilities: Array, name_subkinds: Array) -> Array:
    """Return the likeliest subkind of a likely kind, or the name's, or `UNKNOWN`. None is a home or sensitive."""
    class_kinds, kinds = pd.factorize(np.array(list(map(get_kind, CLASSES)), object))
    kind_probabilities = probabilities @ (class_kinds[:, None] == np.arange(len(kinds)))
    likeliest_kinds = kinds[kind_probabilities.argmax(axis=1)]
    is_kind_likely = kind_probabilities.max(axis=1) >= MIN_GUESS_PROBABILITY
    is_kind_likely &= ~np.isin(likeliest_kinds, [HOME, *SENSITIVE])
    likeliest_classes = (probabilities * (kinds[class_kinds] == likeliest_kinds[:, None])).argmax(axis=1)
    guesses = np.array(CLASSES, object)[likeliest_classes]
    # The name's word is more specific than a class, as `food/diner` is than `food/restaurant`.
    name_classes = np.array(list(map(get_class_index, name_subkinds)), int)
    guesses = np.where(name_classes == likeliest_classes, name_subkinds, guesses)
    name_probabilities = kind_probabilities[np.arange(len(name_classes)), class_kinds[name_classes]]
    fallbacks = np.where((name_classes >= 0) & (name_probabilities >= MIN_NAME_PROBABILITY), name_subkinds, UNKNOWN)
    return np.where(is_kind_likely, guesses, fallbacks)


def _estimate_hours(patterns: VisitPatterns, categories: pd.Series, probabilities: Array) -> Array:
    """Return [places, 24] visit rates with a mean of 1, or NaN if the log is too small."""
    counts = patterns.hours_of_day
    if counts.sum() < MIN_VISITS_FOR_HOURS:
        return np.full(counts.shape, np.nan)
    counts = 0.7 * counts + 0.15 * (np.roll(counts, 1, axis=1) + np.roll(counts, -1, axis=1))

    def shrink_shares(counts: Array, prior_shares: Array) -> Array:
        counts = counts + HOURS_PSEUDO_COUNT * prior_shares
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    overall_shares = counts.sum(axis=0) / counts.sum()
    class_shares = shrink_shares(probabilities.T @ counts, overall_shares)
    shares = np.where(probabilities.any(axis=1, keepdims=True), probabilities @ class_shares, overall_shares)
    codes, _ = pd.factorize(categories)
    membership = sparse.csr_array(((categories != "").to_numpy(float), (np.arange(len(codes)), codes)))
    has_enough_visitors = membership @ (membership.T @ patterns.visitors) >= MIN_VISITORS_FOR_PLACE_HOURS
    shares = shrink_shares(membership @ (membership.T @ counts) * has_enough_visitors[:, None], shares)
    place_counts = counts * (patterns.visitors >= MIN_VISITORS_FOR_PLACE_HOURS)[:, None]
    return HOURS_PER_DAY * shrink_shares(place_counts, shares)


def _find_airport_places(catalogue: Catalogue, is_air_transport: Array) -> Array:
    """Return a mask of the public places around which air transport has most visitors, as in a terminal."""
    is_in_airport = np.zeros(catalogue.public_size, bool)
    if not is_air_transport.any():
        return is_in_airport
    points = catalogue.points[: catalogue.public_size]
    weights = catalogue.public.visitors.to_numpy() + 1
    neighborhoods = KDTree(points).query_ball_point(points[is_air_transport], AIRPORT_RADIUS_KM)
    for neighbors in neighborhoods:
        if np.average(is_air_transport[neighbors], weights=weights[neighbors]) >= MIN_AIRPORT_VISITOR_SHARE:
            is_in_airport[neighbors] = True
    return is_in_airport
