"""The commands, from their arguments to their output and exit status."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from poirec_tf import Recommender
from poirec_tf.cli.main import COMMANDS, main
from poirec_tf.testing.fixtures import make_cyclic_checkins
from tests.support import ROOT, SUBPROCESS_ENV, run_cli


def test_train_without_arguments_prints_a_summary_and_next_steps(demo):
    assert (demo / "train.err").read_text().splitlines() == [
        "No --data was given, so this uses a simulated city.",
        "Training fusion. Split by time: 16,000 train, 2,000 valid, 2,000 test",
        "Fine-tuning continues for 4 more epochs.",
        "Counting again on every row, for the export.",
    ]
    for expected in (
        "NDCG@10",
        "fusion beat counting",
        "A sample",
        "poirec recommend --export-dir saved_models/fusion",
    ):
        assert expected in (demo / "train.out").read_text()
    (run,) = demo.glob("runs/fusion-*")
    assert {path.name for path in run.glob("[!.]*")} == {
        "metrics.json",
        "config.yaml",
        "report.html",
        "tensorboard",
    }


def test_help_and_inspect_do_not_import_tensorflow(demo):
    script = f"""
import sys
from poirec_tf.__main__ import main
for arguments in [[name, "--help"] for name in {COMMANDS}] + [["inspect", "--json", "--data", "city.csv"]]:
    assert "pandas" not in sys.modules
    sys.argv[1:] = arguments
    try:
        main()
    except SystemExit as stop:
        assert stop.code == 0
assert "tensorflow" not in sys.modules
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=demo, env=SUBPROCESS_ENV, text=True)
    summary = json.loads(output.splitlines()[-1])
    assert (summary["checkins"], summary["users"], summary["dropped"], summary["first"][-6:]) == (
        20_000,
        200,
        {},
        "+03:00",
    )


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train --data missing.csv", "There is no file missing.csv"),
        ("train --set model.epoch=1", "Did you mean 'model.epochs'"),
        ("train --config missing.yaml", "missing.yaml"),
        ("inspect --data city.csv --column user=x", "Did you mean 'user_id'"),
        ("recommend --data city.csv --user U1", "no user 'U1'. Did you mean 'u1'"),
        ("recommend --data city.csv --user u1 --category coffee", "Did you mean 'Coffee Shop'"),
        ("recommend --data city.csv --user u1 --at soon", "`at` must be `now` or a time"),
        ("recommend --data city.csv --user u1 --k 0", "`k` must be greater than or equal to 1"),
        ("recommend --data city.csv --output city.csv", "would be overwritten"),
        ("suggest --data city.csv --user u1 --kind fod", "Did you mean 'food'"),
        ("suggest --data city.csv --user u1 --include nowhere", "unknown, private or closed: 'nowhere'"),
        ("suggest --data city.csv --user u1 --exclude-category Cofee", "no category with the words 'Cofee'"),
        ("similar --place nowhere", "no open, public place 'nowhere'"),
        ("plan --hours 3", "A plan needs a time and a start"),
        ("plan --data city.csv --stops 3", "give one --user"),
        ("train --model nowhere:Model", "Can't load the model"),
        ("train --places city.csv --model gru", "gru needs check-ins"),
        ("simulate --output city.txt", "Can't tell a format"),
    ],
)
def test_invalid_input_exits_with_status_2_and_a_message(command_line, message, run_on_demo):
    assert message in run_on_demo(command_line, status=2).stderr


def test_missing_export_exits_with_status_2(tmp_path):
    assert "There is no export in nowhere" in run_cli("versions", "--export-dir=nowhere", cwd=tmp_path, status=2).stderr


def test_recommend_for_one_user_prints_a_table_and_draws_a_map(run_on_demo, tmp_path):
    flags = f"--k 4 --at now --near -1.29,36.82 --new-only --map {tmp_path}/map.png"
    output = run_on_demo(f"recommend --data city.csv --user u1 {flags}").stdout
    assert len(re.findall(r"\n  \d .* new, .* away", output)) == 4
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_past_request_time_ignores_later_checkins(fusion, city):
    request = {"users": ["u1", "u2"], "at": "2024-02-01T12:00+03:00"}
    earlier_rows = city[city.timestamp < "2024-02-01T12"]
    assert fusion.recommend(city, **request).equals(fusion.recommend(earlier_rows, **request))


@pytest.mark.slow
def test_readme_examples_run(tmp_path):
    """Run them as written, but on a free port and with a shorter fit."""
    readme = (ROOT / "README.md").read_text().partition("## From a file to an app")[2].partition("## How good")[0]
    readme = readme.replace(
        "poirec train", "poirec train --set model.max_examples=500 --set split.valid=0 --set split.test=0"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    blocks = re.findall(r"```(sh|python)\n(.*?)```", readme.replace(":8501", f":{port}"), re.DOTALL)
    (tmp_path / "example.py").write_text(next(code for language, code in blocks if language == "python"))
    app, commands, rest = (code.replace("poirec serve", f"poirec serve --port {port}") for _, code in blocks[:3])
    script = f"""
trap 'kill $(jobs -p)' EXIT
{app.rstrip()} > app.json
kill $! && wait $! || true
{commands}{rest.rstrip()} > rest.json
python example.py
"""
    env = SUBPROCESS_ENV | {"PATH": f"{Path(sys.executable).parent}:{SUBPROCESS_ENV['PATH']}"}
    output = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, env=env, text=True, timeout=600)
    assert len(json.loads((tmp_path / "app.json").read_text())["results"]) == 10
    assert len(json.loads((tmp_path / "rest.json").read_text())["predictions"][0]["poi_ids"]) == 10
    assert "new, " in output
    assert re.search(r"^discover +\d+ +0\.\d+", output, re.MULTILINE)


def test_train_prints_no_real_user_or_private_place(tmp_path):
    frame = make_cyclic_checkins()
    frame["user_id"] = "person-" + frame.user_id
    frame["name"] = frame.category.map({"Gym": "Secret Flat"})
    frame["category"] = frame.category.replace("Gym", "Home")
    frame.to_csv(tmp_path / "in.csv")
    result = run_cli("train", "--data", "in.csv", "--model", "counting", cwd=tmp_path)
    assert "A sample, for someone new" in result.stdout
    assert not re.search("person-|Secret Flat", result.stdout + result.stderr)


@pytest.mark.slow
def test_train_launches_a_city_from_a_places_file(tmp_path):
    places = make_cyclic_checkins().drop_duplicates("poi_id")[["poi_id", "latitude", "longitude", "category"]]
    places.to_csv(tmp_path / "places.csv", index=False)
    result = run_cli("train", "--places", "places.csv", cwd=tmp_path)
    assert "simulated" not in result.stdout + result.stderr
    assert "Station" not in result.stdout
    assert "poirec suggest" in result.stdout
    model = Recommender.load(tmp_path / "saved_models/fusion")
    assert set(model.recommend(k=99).poi_id) == set(places.poi_id)
    distances_km = model.recommend(k=99, near=(48.86, 2.36)).distance_km
    assert distances_km[:5].mean() < distances_km.mean()
    assert model.recommend(make_cyclic_checkins()[:14], 1).poi_id[0] in {"hub", "p0", "p1", "p2", "p3"}


def test_evaluate_by_week_exits_with_status_1_below_the_threshold(city, tmp_path):
    rows = city[:3000]
    model = Recommender.fit(rows[:2700], "counting", export_dir=tmp_path / "export")
    weeks = model.evaluate(rows, by_week=True)
    mondays = pd.to_datetime(rows.timestamp[2700:].str[:10]).dt.to_period("W").dt.start_time
    assert weeks.n.to_dict() == mondays.astype(str).value_counts().to_dict()
    ndcg = model.evaluate(rows)["ndcg@10"]["next"]
    rows.to_csv(tmp_path / "log.csv")
    arguments = ["evaluate", f"--export-dir={tmp_path}/export", f"--data={tmp_path}/log.csv", "--by-week"]
    assert weeks.index[0] in run_cli(*arguments, "--fail-below", ndcg - 0.001).stdout
    with pytest.raises(SystemExit, match="below"):  # Python exits with status 1 for a message.
        main([*arguments, f"--fail-below={ndcg + 0.001}"])


def test_unknown_argument_is_reported_without_its_password():
    message = run_cli("versions", "postgresql://user:secret@host/name", status=2).stderr
    assert "poirec versions: error: unrecognized arguments: postgresql://user:***@host/name" in message


def test_train_module_is_the_train_command():
    output = subprocess.check_output([sys.executable, "-m", "poirec_tf.train", "--help"], env=SUBPROCESS_ENV, text=True)
    assert output.startswith("usage: poirec train")


@pytest.fixture
def run_on_demo(demo, fusion, monkeypatch):
    """A function that runs a command line in the demo directory, reusing the loaded export."""
    monkeypatch.setattr(Recommender, "load", lambda export_dir: fusion)
    return lambda command_line, status=0: run_cli(*command_line.split(), cwd=demo, status=status)


def test_suggest_writes_each_file_format(run_on_demo, fusion, city, tmp_path):
    rows = city[city.user_id.isin(["u1", "u2", "u3"])]
    rows.to_csv(tmp_path / "users.csv", index=False)
    for suffix in ("csv", "parquet", "jsonl"):
        run_on_demo(f"suggest --data {tmp_path}/users.csv --kind food --output {tmp_path}/all.{suffix}")
    expected = fusion.suggest(rows, kinds="food")
    assert pd.read_csv(tmp_path / "all.csv").poi_id.tolist() == expected.poi_id.tolist()
    assert (
        pd.read_parquet(tmp_path / "all.parquet").reason_facts.map(json.loads).tolist()
        == expected.reason_facts.tolist()
    )
    assert pd.read_json(tmp_path / "all.jsonl", lines=True).reason.tolist() == expected.reason.tolist()


def test_similar_and_plan_print_one_line_for_each_place(run_on_demo, fusion):
    output = run_on_demo(f"similar --place {fusion.suggest(kinds='food').poi_id[0]} --k 3").stdout
    output += run_on_demo("plan --data city.csv --user u1 --at 2024-05-04T11:00 --stops 3").stdout
    assert len(re.findall(r"\n  \d  (\d\d:\d\d +\d\d:\d\d +)?p\d+", output)) == 6


def test_plan_writes_a_route_and_a_map(run_on_demo, tmp_path):
    outputs = f"--map {tmp_path}/plan.svg --output {tmp_path}/plan.geojson"
    run_on_demo(f"plan --data city.csv --user u1 --at 2024-05-04T11:00 --hours 4 {outputs}")
    *stops, route = json.loads((tmp_path / "plan.geojson").read_text())["features"]
    assert route["geometry"]["coordinates"] == [stop["geometry"]["coordinates"] for stop in stops]
    assert re.fullmatch(r"2024-05-04T11:\d\d:00\+03:00", stops[0]["properties"]["arrive"])
    assert "<svg" in (tmp_path / "plan.svg").read_text()
