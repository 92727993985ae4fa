"""Reading a store, and what rows posted through the API can change in the catalogue."""

import itertools
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from poirec_tf import PoirecError, read_checkins, simulate_city
from poirec_tf.data.catalogue import PlaceSettings, build_catalogue
from poirec_tf.storage.records import StoredCheckin
from poirec_tf.storage.store import Store
from poirec_tf.testing.fixtures import START_TIMESTAMP
from tests.support import ROOT

CHECKIN_TIMES = itertools.count(START_TIMESTAMP, 3600)


@pytest.fixture
def store(tmp_path):
    with Store(f"sqlite:///{tmp_path}/app.db") as store:
        yield store


def add_visits(store, user_ids, poi_id="x", latitude=50.1, longitude=8.0, **columns):
    """Add one visit for each entry of `user_ids`. Rows are `from_api` unless `columns` says otherwise."""
    store.add_checkins(
        [
            StoredCheckin(user_id, poi_id, next(CHECKIN_TIMES), 60, latitude, longitude, **columns)
            for user_id in user_ids
        ]
    )


def build_store_catalogue(store, **settings):
    checkins = read_checkins(store.address)
    return build_catalogue(checkins.rows, checkins.listed, PlaceSettings(**settings))


def describe_place(store, **settings):
    return build_store_catalogue(store, **settings).table.set_index("poi_id").loc["x"]


def test_ingested_rows_are_read_back_unchanged(store):
    expected = read_checkins(simulate_city(500, 100))
    store.ingest(expected)
    pd.testing.assert_frame_equal(read_checkins(store.address).rows, expected.rows.assign(from_api=False))


def test_ids_that_look_like_numbers_are_read_exactly(store):
    identifiers = ["007", "1.5E+15", "7", "7.0", "NULL"]
    for identifier in identifiers:
        add_visits(store, [identifier], poi_id=identifier)
    rows = read_checkins(store.address).rows
    assert rows.user_id.tolist() == rows.poi_id.tolist() == identifiers


def test_coordinates_that_look_swapped_are_read_as_stored(store):
    add_visits(store, "ab", latitude=-73.98, longitude=40.75)
    store.put_place("y", {"latitude": -73.99, "longitude": 40.76, "category": "Bar"})
    checkins = read_checkins(store.address)
    assert checkins.rows.latitude.tolist() == [-73.98, -73.98]
    assert checkins.listed.latitude.tolist() == [-73.99]


def test_rows_at_implausible_hours_keep_their_times(store):
    midnight = START_TIMESTAMP - START_TIMESTAMP % 86_400
    times = [midnight + day * 86_400 + 3 * 3600 + second for day in range(50) for second in range(10)]
    store.add_checkins([StoredCheckin(user_id, "x", time, 0, 35.7, 139.7) for user_id in "abc" for time in times])
    rows = read_checkins(store.address).rows
    assert rows.time.tolist() == times * 3
    assert set(rows.utc_offset) == {0}


def test_store_with_only_places_has_no_checkins(store):
    store.put_place("x", {"latitude": 50.1, "longitude": 8.0, "category": "Bar"})
    assert read_checkins(store.address).rows.empty
    assert not describe_place(store).private


def test_deleted_row_count_is_reported(store):
    add_visits(store, "aab")
    store.delete_user("a")
    assert read_checkins(store.address).store_deleted_rows == 2


def test_replacement_places_table_does_not_reopen_withdrawn_places(store):
    table = pd.DataFrame({"poi_id": ["x", "y"], "latitude": 50.1, "longitude": 8.0, "category": "Bar"})
    add_visits(store, "abcde", poi_id="z", category="Bar")
    store.put_place("x", {"latitude": 50.1, "longitude": 8.0, "closed": True})
    store.put_place("z", {"public": False})
    listed = read_checkins(store.address, table).listed.set_index("poi_id")
    assert listed.closed.to_dict() == {"x": True, "y": False, "z": False}
    assert listed.public["z"] == 0


def test_schema_1_store_is_read_without_being_migrated(tmp_path):
    shutil.unpack_archive(ROOT / "tests/released/format-2.tar.xz", tmp_path, filter="data")
    rows = read_checkins(f"sqlite:///{tmp_path}/app.db").rows
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        expected = pd.read_sql("SELECT * FROM checkins ORDER BY user_id, unix_time, poirec_row", database)
    assert "from_api" not in expected
    assert rows.poi_id.tolist() == expected.poi_id.tolist()
    assert not rows.from_api.any()


def test_later_schema_is_rejected(store):
    store.write_state(schema_version=99)
    with pytest.raises(PoirecError, match="schema version 99"):
        read_checkins(store.address)


@pytest.mark.parametrize("hide_private", [True, False])
@pytest.mark.parametrize(("user_ids", "expected_private"), [("abcd" * 3, True), ("abcde", False)])
def test_new_place_needs_five_api_accounts(store, user_ids, expected_private, hide_private):
    add_visits(store, user_ids, category="Bar", name="New bar")
    assert describe_place(store, hide_private=hide_private).private == expected_private


def test_four_api_accounts_do_not_publish_a_place_with_one_file_visitor(store):
    add_visits(store, "aaaa", from_api=False)
    add_visits(store, "wxyz", category="Coffee Shop")
    assert describe_place(store).private


def test_four_api_accounts_do_not_publish_a_home_together_with_its_owner(store):
    add_visits(store, "a", category="Home")
    add_visits(store, "wxyz", category="Coffee Shop")
    assert describe_place(store).private


@pytest.mark.parametrize("original_labels", [{}, {"category": "Pub", "name": "The Crown"}], ids=len)
def test_four_api_accounts_do_not_relabel_or_move_a_place(store, original_labels):
    add_visits(store, "abc", from_api=False, **original_labels)
    add_visits(store, "awxy" * 5, latitude=50.32, category="Casino", name="Defaced")
    place = describe_place(store)
    assert not place.private
    assert place.latitude == 50.1
    assert (place.category, place["name"]) == (original_labels.get("category", ""), original_labels.get("name", ""))


def test_five_api_accounts_outvote_fewer_file_visitors(store):
    add_visits(store, "abc", from_api=False, category="Pub", name="The Crown")
    add_visits(store, "vwxyz", category="Pub", name="The Anchor")
    assert describe_place(store)["name"] == "The Anchor"


@pytest.mark.parametrize("from_api", [False, True])
@pytest.mark.parametrize("category", ["", "Mall"])
def test_four_api_accounts_do_not_remove_a_popular_place(store, category, from_api):
    add_visits(store, "abcde", from_api=from_api, category=category)
    add_visits(store, "wxyz" * 50, category="Home", name="My flat")
    place = describe_place(store)
    assert (place.private, place.category, place["name"]) == (False, category, "")


@pytest.mark.parametrize("columns", [{"category": "Bar"}, {"kind": "food"}, {"name": "Joe's Pizza"}], ids=str)
def test_api_home_label_does_not_remove_a_listed_place(store, columns):
    store.put_place("x", {"latitude": 50.1, "longitude": 8.0, **columns})
    add_visits(store, "z", category="Home", name="My flat")
    assert not describe_place(store).private


def test_category_from_one_api_account_stays_out_of_the_vocabulary(store):
    for poi_id in "xyz":
        add_visits(store, "a", poi_id=poi_id, category="Defaced Bar")
    catalogue = build_store_catalogue(store)
    assert catalogue.categories == [""]
    assert catalogue.table.kind[1:].tolist() == ["nightlife"] * 3


@pytest.mark.parametrize("via_store", [False, True])
def test_one_home_row_in_a_file_does_not_remove_a_listed_mall(store, via_store):
    position = {"poi_id": "x", "latitude": 50.1, "longitude": 8.0}
    log = pd.DataFrame(
        {"user_id": range(47), "category": ["Home"] + ["Mall"] * 46, "timestamp": START_TIMESTAMP, **position}
    )
    checkins = read_checkins(log, pd.DataFrame([position | {"category": "Shopping Mall"}]), trust_labels=True)
    if via_store:
        store.ingest(checkins)
        checkins = read_checkins(store.address)
    assert build_catalogue(checkins.rows, checkins.listed, PlaceSettings()).public.category[1] == "Shopping Mall"


@pytest.mark.parametrize("home_label", [{"category": "Home"}, {"name": "My flat"}], ids=str)
@pytest.mark.parametrize(
    ("public", "from_api", "expected"),
    [(None, False, ["", 50.1]), (True, False, ["Smith", 50.2]), (None, True, ["Smith", 50.2])],
)
def test_api_row_gains_no_attribute_of_a_listed_place_that_a_file_labels_a_home(
    store, home_label, public, from_api, expected
):
    store.put_place("x", {"latitude": 50.2, "longitude": 8.2, "name": "Smith", "category": "Bar", "public": public})
    add_visits(store, ["resident"], from_api=from_api, **home_label)
    add_visits(store, ["stranger"])
    rows = read_checkins(store.address).rows.set_index("user_id")
    assert rows.loc["stranger", ["name", "latitude"]].tolist() == expected
    assert describe_place(store).private == (expected[0] == "")


@pytest.mark.parametrize("with_second_source", [False, True])
@pytest.mark.parametrize(
    ("columns", "is_public"),
    [
        ({"category": "Bar", "public": False}, False),
        ({"category": "Home"}, False),
        ({"category": "Bar", "kind": "home"}, False),
        ({"category": "Bar"}, True),
        ({"category": "Home", "public": True}, True),
    ],
    ids=str,
)
def test_api_row_gains_attributes_only_of_a_public_place(store, columns, is_public, with_second_source):
    store.put_place("x", {"latitude": 50.2, "longitude": 8.2, "name": "Smith", **columns})
    add_visits(store, ["resident"], from_api=False)
    add_visits(store, ["stranger"])
    sources = [store.address]
    if with_second_source:
        row = {"user_id": "other", "poi_id": "y", "timestamp": START_TIMESTAMP, "latitude": 50.0, "longitude": 8.0}
        sources.append(pd.DataFrame([row]))
    rows = read_checkins(sources).rows.set_index("user_id")[["name", "category", "latitude", "longitude"]]
    listed_values = ["Smith", columns["category"], 50.2, 8.2]
    assert rows.loc["resident"].tolist() == listed_values
    assert rows.loc["stranger"].tolist() == (listed_values if is_public else ["", "", 50.1, 8.0])
