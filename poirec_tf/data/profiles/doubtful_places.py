"""Finds likely errors among the listed places that no visit confirms."""

import numpy as np
from scipy.spatial import KDTree

from poirec_tf.data.arrays import Array
from poirec_tf.data.catalogue import Catalogue
from poirec_tf.data.privacy import PrivacyPolicy
from poirec_tf.data.taxonomy import get_kinds

# A doubtful place has at least this probability of being no destination.
DOUBTFUL_PROBABILITY = 0.5
# Catalogues list many company registrations as restaurants, shops or landmarks.
NON_DESTINATION_NAME_KINDS = ("work", "health")
# A park, beach or trail with this many businesses within this distance is likely geocoded to a building.
MIN_ADJACENT_BUSINESSES = 3
ADJACENT_RADIUS_KM = 0.025
OPEN_AREA_SUBKINDS = ("outdoors/park", "outdoors/nature")
BUSINESS_KINDS = ("work", "services", "shop", "health", "lodging", "food", "nightlife")


def find_doubtful_places(catalogue: Catalogue) -> Array:
    """Return a mask of the public places without a visit or a `kind` whose name or position belies their category."""
    places = catalogue.public
    is_unconfirmed = ((places.visitors == 0) & (places.stated_kind == "")).to_numpy()
    name_subkinds = PrivacyPolicy(catalogue.settings).classifier.classify_names(places["name"][is_unconfirmed])
    is_doubtful = np.zeros(len(places), bool)
    is_doubtful[is_unconfirmed] = np.isin(get_kinds(name_subkinds), NON_DESTINATION_NAME_KINDS)

    is_open_area = is_unconfirmed & places.subkind.isin(OPEN_AREA_SUBKINDS).to_numpy()
    if is_open_area.any():
        points = catalogue.points[: len(places)]
        businesses = KDTree(points[places.kind.isin(BUSINESS_KINDS).to_numpy()])
        business_counts = businesses.query_ball_point(points[is_open_area], ADJACENT_RADIUS_KM, return_length=True)
        is_doubtful[is_open_area] |= business_counts >= MIN_ADJACENT_BUSINESSES
    return is_doubtful
