"""Visits that are matched with a model's prior."""

import pandas as pd

from poirec_tf.cli.main import main
from tests.data.traces import make_city_stays


def test_prior_decides_between_equally_near_places(fusion, city):
    """At 10:00, the popular office p100 is far more probable than its neighbor p416."""
    points = make_city_stays(city, (600, 630, "p100"))
    neighbor = make_city_stays(city, (600, 630, "p416"))
    points[["latitude", "longitude"]] = (points[["latitude", "longitude"]] + neighbor[["latitude", "longitude"]]) / 2
    assert fusion.detect_visits(points).poi_id.tolist() == ["p100"]


def test_places_table_adds_a_place_and_closes_another(fusion, city):
    points = make_city_stays(city, (600, 630, "p127"), (700, 730, "p100"), (800, 830, "p786"))
    points.loc[points.index[-31:], ["latitude", "longitude"]] = (-1.0, 37.1)
    positions = points[["latitude", "longitude"]].drop_duplicates()
    places = positions.assign(poi_id=["p127", "p100", "new"], category="Bakery", closed=[True, False, False])
    poi_ids = fusion.detect_visits(points, places).poi_id.tolist()
    assert poi_ids[0].startswith("stay-")
    assert poi_ids[1:] == ["p100", "new"]


def test_visits_command_matches_with_the_export_and_the_history(fusion, city, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points = make_city_stays(city, (600, 630, "p127"), (700, 730, "p100"))
    points.loc[points.index[-31:], ["latitude", "longitude"]] = (-1.0, 37.1)
    points.to_csv("points.csv", index=False)
    points[-1:].assign(poi_id="allotment", timestamp="2024-05-05T11:40:00+03:00").to_csv("history.csv", index=False)
    flags = ["--data", "points.csv", "--history", "history.csv", "--output", "visits.csv"]
    main(["visits", "--export-dir", str(fusion.path), *flags])
    assert pd.read_csv("visits.csv").poi_id.tolist() == ["p127", "allotment"]
