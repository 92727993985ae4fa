"""The console's pages, forms and sign-in, without a browser."""

import base64
import json
import shutil
import time

import pytest
from bs4 import BeautifulSoup
from starlette.testclient import TestClient

from poirec_tf.inference.options import get_option_fields
from poirec_tf.registry.versions import list_versions
from poirec_tf.server.application import create_app
from poirec_tf.server.console.sessions import SESSION_SECONDS
from poirec_tf.server.console.traffic import summarize_traffic
from poirec_tf.server.experiment import load_experiment
from poirec_tf.server.export_updater import RELEASE_REFUSED, UpdateStatus
from poirec_tf.server.model_provider import LocalModelProvider
from poirec_tf.server.monitoring import Metrics
from poirec_tf.storage.store import Store
from tests.server.support import (
    API_KEY,
    AUTHORIZATION,
    POSITION,
    REQUEST_TIME,
    get_results,
    make_checkin,
    open_app,
    post_checkins,
)
from tests.support import run_cli

PAGES = ["/", "/?user=u1", "/console/places", "/console/place?id=p5", "/console/service", "/docs"]
MARKUP = "'\"><script>alert(1)</script>"


def get_page(client, path, status=200, **parameters):
    response = client.get(path, params=parameters or None)
    assert response.status_code == status, response.text
    return BeautifulSoup(response.text, "html.parser")


def get_result_names(page):
    return [name.text for name in page.select(".results .name")]


def submit_form(client, form, **values):
    """Post a form's inputs as a browser would, with `values` entered."""
    inputs = {element["name"]: element.get("value", "") for element in form.select("input[name]")}
    return client.post(form["action"], data=inputs | values, follow_redirects=False)


def sign_in(client, key=API_KEY, **values):
    """Return a client of the same application without the key header, and the response to its sign-in."""
    browser = TestClient(client.app)
    return browser, submit_form(browser, get_page(browser, "/?user=u1", 401).form, key=key, **values)


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", "Basic !", "Basic YTpi", b"Bearer \xe9"])
def test_pages_require_a_login(read_only_client, authorization):
    for path in [*PAGES, "/console/map-places"]:
        response = read_only_client.get(path, headers={"Authorization": authorization})
        assert response.status_code == 401, path
        assert 'type="password"' in response.text


def test_basic_login_opens_a_user(read_only_client):
    login = base64.b64encode(f"anyone:{API_KEY}".encode()).decode()
    assert "Suggestions" in read_only_client.get("/?user=u1", headers={"Authorization": f"Basic {login}"}).text


def test_sign_in_returns_to_the_requested_page(read_only_client):
    browser, response = sign_in(read_only_client)
    assert response.headers["location"] == "/?user=u1"
    assert "HttpOnly" in response.headers["set-cookie"]
    assert API_KEY not in response.headers["set-cookie"]
    for path in PAGES:
        assert "script-src 'self';" in browser.get(path).raise_for_status().headers["content-security-policy"]


def test_wrong_key_starts_no_session(read_only_client):
    browser, response = sign_in(read_only_client, "wrong é")
    assert response.status_code == 401
    assert not browser.cookies


@pytest.mark.parametrize("url", ["https://other.invalid/", "//other.invalid", "/\\other.invalid"])
def test_sign_in_never_redirects_to_another_site(read_only_client, url):
    assert sign_in(read_only_client, next=url)[1].headers["location"] == "/"


def test_session_does_not_open_the_api(read_only_client):
    browser, _ = sign_in(read_only_client)
    assert browser.get("/api/users/u1/checkins").status_code == 401


def test_session_expires(read_only_client, monkeypatch):
    browser, _ = sign_in(read_only_client)
    cookie = "; ".join(f"{name}={value}" for name, value in browser.cookies.items())
    assert browser.get("/docs", headers={"Cookie": cookie}).status_code == 200
    expiry = time.time() + SESSION_SECONDS + 5
    monkeypatch.setattr(time, "time", lambda: expiry)
    assert browser.get("/docs", headers={"Cookie": cookie}).status_code == 401


def test_sign_out_removes_the_session(read_only_client):
    browser, _ = sign_in(read_only_client)
    submit_form(browser, get_page(browser, "/").header.form)
    assert browser.get("/").status_code == 401


def test_forms_reject_a_missing_or_foreign_csrf_token_and_other_sites(client, store):
    browser, _ = sign_in(client)
    other_browser, _ = sign_in(client)
    form = get_page(browser, "/console/place?id=p5").select_one("#visibility")
    assert submit_form(browser, form, action="hide", csrf_token="").status_code == 403
    assert submit_form(other_browser, form, action="hide").status_code == 403
    browser.headers["Sec-Fetch-Site"] = "same-site"
    assert submit_form(browser, form, action="hide").status_code == 403
    assert not store.read_withdrawn_places()


@pytest.mark.parametrize(("tab", "operation"), [("suggestions", "suggest"), ("plan", "plan"), ("next", "recommend")])
def test_preview_has_the_results_and_options_of_its_route(read_only_client, tab, operation):
    options = {"at": REQUEST_TIME, "new_only": "true"}
    page = get_page(read_only_client, "/", user="u1", tab=tab, radius_km="", **options)
    expected = get_results(read_only_client, f"/api/users/u1/{tab}", **options)
    assert expected
    assert get_result_names(page) == [result["name"] for result in expected]
    assert {element["name"] for element in page.select("#options [name]")} >= set(get_option_fields(operation))


def test_preview_is_not_an_impression(store, models, export_directory):
    with open_app(store, models, export_directory) as client:
        for path in [*PAGES, "/?user=u1&tab=next", f"/?user=u1&tab=plan&at={REQUEST_TIME}"]:
            get_page(client, path)
        get_results(client, "/api/users/u2/suggestions", at=REQUEST_TIME)
    assert sum(rate.lists for rate in store.impressions.read_daily_rates()) == 1


def test_invalid_option_is_explained_beside_the_form(read_only_client):
    page = get_page(read_only_client, "/", user="u1", near="somewhere")
    assert page.select_one("[role=alert]").text.startswith("Position: must be LAT,LON")
    assert page.select_one("[name=near]")["value"] == "somewhere"


def test_unknown_user_gets_no_list(read_only_client):
    page = get_page(read_only_client, "/", 404, user="u")
    assert not get_result_names(page)
    assert page.select('a[href^="/?user=u1"]')


def test_new_user_gets_a_list_at_a_position(read_only_client):
    assert len(get_result_names(get_page(read_only_client, "/", near="-1.29,36.82", at=REQUEST_TIME))) == 10


def test_people_are_listed_most_active_first(read_only_client, city):
    rows = get_page(read_only_client, "/").select("tbody tr")
    assert [int(row.select("td")[1].text) for row in rows] == city.user_id.value_counts()[:25].tolist()
    assert get_page(read_only_client, "/", text="u1").select_one("tbody a").text == "u1"


def test_preview_states_its_time_and_origin(client):
    post_checkins(client, make_checkin("ann", "kiosk", name="Kiosk", timestamp="2024-04-20T13:00", **POSITION))
    page = get_page(client, "/", user="ann", at="2024-04-20T14:00")
    assert page.select_one("#origin").text == "For Saturday 2024-04-20, 14:00, from their check-in at Kiosk."
    assert [(option["value"], option.text) for option in page.select("#choices-near option")] == [
        ("-1.29000,36.82000", "Kiosk")
    ]


def test_user_without_checkins_has_a_page_with_feedback_and_interests(client, store):
    client.post("/api/events", json=[make_checkin("ann", "p5", event="rating", rating=4)])
    page = get_page(client, "/", user="ann")
    assert "rating 4 of 5" in page.select_one("#preferences").text
    assert submit_form(client, page.select_one("#preferences form"), interests="food/cafe, Bar").status_code == 303
    assert store.preferences.read_interests("ann") == ["food/cafe", "Bar"]


def test_deleted_user_leaves_the_store_and_a_cached_audience(client):
    def get_audience():
        return [
            link.text for link in get_page(client, "/console/place", id="p5", tab="audience").select("#related li a")
        ]

    user_id = get_audience()[0]
    submit_form(client, get_page(client, "/", user=user_id).select_one('form[action$="delete-user"]'))
    assert get_page(client, "/", 404, user=user_id)
    assert user_id not in get_audience()


@pytest.mark.parametrize(
    ("tab", "attributes"), [("hidden", {"public": False}), ("closed", {"closed": True}), ("boosted", {"boost": 2})]
)
def test_place_filter_finds_the_changed_place(client, tab, attributes):
    assert not get_result_names(get_page(client, "/console/places", tab=tab))
    client.put("/api/places/p5", json={"name": "Changed", **attributes})
    assert get_result_names(get_page(client, "/console/places", tab=tab)) == ["Changed"]


def test_place_with_too_few_visitors_can_be_made_public(client, store):
    post_checkins(client, make_checkin(poi_id="kiosk", **POSITION))
    assert get_result_names(get_page(client, "/console/places", tab="withheld", text="kiosk")) == [
        "Unnamed place kiosk"
    ]
    form = get_page(client, "/console/place", id="kiosk").select_one("#visibility")
    submit_form(client, form, action=form.select_one("[data-confirm]")["value"])
    assert store.read_places(["kiosk"])["kiosk"].public
    assert "not yet in the serving model" in get_page(client, "/console/place", id="kiosk").text


def test_user_text_is_escaped_on_every_page(client):
    post_checkins(client, make_checkin(MARKUP, MARKUP, name=MARKUP, category=MARKUP, **POSITION))
    pages = [
        get_page(client, "/", text=MARKUP),
        get_page(client, "/", user=MARKUP),
        get_page(client, "/console/places", text=MARKUP),
        get_page(client, "/console/place", id=MARKUP),
    ]
    for page in pages:
        assert MARKUP in page.main.text
        assert not page.select("script:not([src])")
    assert json.loads(pages[1].select_one("[data-map]")["data-map"])["history"][0]["name"] == MARKUP


def test_hidden_place_leaves_the_lists_until_it_is_restored(client):
    poi_id = get_results(client, "/api/users/nobody/next")[0]["poi_id"]
    for action, is_public in (("hide", False), ("restore", True)):
        form = get_page(client, "/console/place", id=poi_id).select_one("#visibility")
        assert form.select(f"button[value={action}]")
        submit_form(client, form, action=action)
        assert bool(get_results(client, "/api/users/nobody/next", include=poi_id)) == is_public


def test_correction_stores_only_the_edited_attribute(client, store):
    form = get_page(client, "/console/place", id="p5").select_one("#attributes")
    assert submit_form(client, form, name="Café Neu").status_code == 303
    stored = store.read_places(["p5"])["p5"]
    assert (stored.name, stored.category, stored.latitude) == ("Café Neu", None, None)


def test_invalid_correction_names_its_field(read_only_client):
    form = get_page(read_only_client, "/console/place", id="p5").select_one("#attributes")
    response = submit_form(read_only_client, form, latitude="100")
    assert response.status_code == 400
    assert "Latitude: must be less than or equal to 90" in response.text


def test_audience_tab_lists_the_routes_users(read_only_client):
    page = get_page(read_only_client, "/console/place", id="p5", tab="audience")
    expected = [user["user_id"] for user in get_results(read_only_client, "/api/places/p5/audience", k=25)]
    assert expected
    assert [link.text for link in page.select("#related .results a")] == expected


def test_rollback_withdraws_one_version_even_if_submitted_twice(store, models, export_directory, tmp_path):
    directory = tmp_path / "versions"
    for number in "123":
        shutil.copytree(export_directory / "1", directory / number)
    with open_app(store, models, directory) as client:
        form = get_page(client, "/console/service").select_one('form[action$="rollback"]')
        statuses = [submit_form(client, form, version=form.button["value"]).status_code for _ in range(2)]
    assert statuses == [303, 400]
    assert list(list_versions(directory)) == [1, 2]


def test_service_page_shows_traffic_visit_rates_and_the_experiment(store, models, export_directory, tmp_path):
    path = tmp_path / "experiment.yaml"
    path.write_text("{name: trial, variants: [{name: control, share: 0.5}, {name: explorer, share: 0.5}]}")
    app = create_app(store, models, API_KEY, export_directory, "fusion", experiment=load_experiment(path))
    with TestClient(app, headers=AUTHORIZATION) as client:
        for index in range(4):
            get_results(client, f"/api/users/u{index}/suggestions", at=REQUEST_TIME)
    page = get_page(client, "/console/service")  # Stopping the application has flushed the impressions.
    rows = [[cell.text.strip() for cell in row.select("td")] for row in page.select("tbody tr")]
    assert [row[:2] for row in rows].count(["suggestions", "4"]) == 2
    assert sum(int(row[1]) for row in rows if row[0] in ("control", "explorer")) == 4


def test_service_page_gives_the_cause_of_a_refused_update(store, models, export_directory):
    status = UpdateStatus(1, 1, RELEASE_REFUSED, last_detail="Half of the rows are missing.")
    app = create_app(store, models, API_KEY, export_directory, "fusion", get_update_status=lambda: status)
    text = get_page(TestClient(app, headers=AUTHORIZATION), "/console/service").text
    assert RELEASE_REFUSED in text
    assert status.last_detail in text


def test_pages_open_on_an_empty_store_without_a_model(tmp_path):
    models = LocalModelProvider(tmp_path / "fusion", wait_for_model=True)
    with Store(str(tmp_path / "app.db")) as store, open_app(store, models, tmp_path / "fusion") as client:
        assert "poirec ingest" in get_page(client, "/").text
        assert "poirec ingest" in get_page(client, "/console/places").text
        assert "waiting for its first model" in get_page(client, "/", user="").text
        assert "waiting for its first model" in get_page(client, "/console/service").text


def test_traffic_summary_counts_errors_and_bounds_the_latency(store):
    metrics = Metrics(store.read_state)
    for status, seconds in [(200, 0.004)] * 8 + [(404, 0.004), (500, 0.2)]:
        metrics.record_response("plan", status, seconds)
    traffic = summarize_traffic(metrics.render_text().decode())["plan"]
    assert (traffic.request_count, traffic.client_error_count, traffic.server_error_count) == (10, 1, 1)
    assert (traffic.format_quantile(0.5), traffic.format_quantile(0.95)) == ("≤ 5 ms", "≤ 250 ms")


def test_api_reference_lists_every_route_and_loads_only_local_files(read_only_client):
    page = get_page(read_only_client, "/docs")
    paths = read_only_client.get("/openapi.json").json()["paths"]
    assert {code.text for code in page.select("summary code")} == set(paths)
    for element in page.select("script[src], link[rel=stylesheet]"):
        url = element.get("src") or element["href"]
        assert url.startswith("/console/static/")
        assert "immutable" in read_only_client.get(url).headers["cache-control"]


@pytest.mark.parametrize(
    "flags", [("--demo", "--tile-url", "tiles/{z}.png"), ("--workers", "0"), ("--demo", "--export-dir", "other")]
)
def test_invalid_serve_flag_is_named(flags):
    assert flags[-2] in run_cli("serve", *flags, status=2).stderr


def test_short_key_is_rejected_beyond_loopback(monkeypatch, tmp_path):
    monkeypatch.setenv("POIREC_API_KEY", "fifteen-letters")
    result = run_cli("serve", "--store", tmp_path / "app.db", "--host", "0.0.0.0", "--workers", 0, status=2)
    assert "at least 16 characters" in result.stderr
