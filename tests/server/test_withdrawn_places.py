"""What the app API still tells of a place after it is hidden or closed, or its owner is deleted."""

import pytest

from tests.server.support import POSITION, REQUEST_TIME, get_checkins, get_results, make_checkin, post_checkins


def get_named_poi_ids(client):
    """Return the ids of the visited places that the reasons of one user's suggestions name."""
    results = get_results(client, "/api/users/u3/suggestions", at=REQUEST_TIME, new_only=True, k=30)
    return {result["reason_facts"].get("own_poi_id") for result in results} - {None}


@pytest.mark.parametrize("attributes", [{"closed": True}, {"public": False}], ids=["closed", "hidden"])
def test_withdrawn_place_is_named_in_no_reason(client, attributes):
    poi_id = min(get_named_poi_ids(client))
    assert client.put(f"/api/places/{poi_id}", json=attributes).is_success
    assert poi_id not in get_named_poi_ids(client)


def test_home_of_a_deleted_user_completes_no_checkin(client):
    home = {"name": "Ann's flat", "category": "Home (private)", **POSITION}
    assert client.put("/api/places/flat", json=home).is_success
    post_checkins(client, make_checkin("owner", "flat", **home))
    assert client.delete("/api/users/owner").json() == {"deleted": 1}
    response = client.post("/api/checkins", json=[make_checkin("stranger", "flat")])
    assert get_checkins(client, "stranger") == []
    assert response.status_code == 400
