"""The server's updater: when it runs, and how it reports failures."""

import shutil
from types import SimpleNamespace

import pytest

from poirec_tf.registry.metadata import PARTS_PATH, ExportMetadata
from poirec_tf.server import export_updater
from poirec_tf.server.experiment import Experiment
from poirec_tf.server.export_updater import UpdateStatus
from poirec_tf.server.update_scheduler import UpdateScheduler
from tests.registry.support import CITY, TRAINING_ROWS, copy_first_version, create_store, get_version_numbers


@pytest.fixture
def store(tmp_path):
    with create_store(tmp_path, CITY[:300]) as store:
        yield store


@pytest.fixture
def scheduler(store, export_dir):
    return UpdateScheduler(store, export_dir, interval_seconds=1)


@pytest.fixture
def fake_update(monkeypatch):
    """A function that replaces the update subprocess with one that prints `output` and exits with `status`."""

    def set_result(status, output=""):
        monkeypatch.setattr(export_updater, "_UPDATE_SCRIPT", f"print({output!r}); raise SystemExit({status})")

    return set_result


def create_experiment(variant_directory):
    variants = [{"name": "control", "share": 0.5}, {"name": "other", "share": 0.5, "export_dir": variant_directory}]
    return Experiment(name="models", variants=variants)


def test_consecutive_failures_are_counted_until_an_update_succeeds(scheduler, fake_update):
    fake_update(1)
    scheduler.update_if_due()
    scheduler.update_if_due()
    assert scheduler.get_status() == UpdateStatus(2, 2, "the update failed")
    assert not scheduler.get_status().is_healthy
    fake_update(0)
    scheduler.update_if_due()
    assert scheduler.get_status() == UpdateStatus(failure_count=2)


def test_output_of_a_crash_is_not_logged(scheduler, fake_update, caplog):
    fake_update(1, "KeyError: 'secret-user'")
    scheduler.update_if_due()
    assert "exit status was 1" in caplog.text
    assert "secret-user" not in caplog.text


def test_full_disk_is_reported_and_the_update_is_retried(scheduler, fake_update, caplog):
    fake_update(2, "poirec update: error: [Errno 28] No space left on device")
    scheduler.update_if_due()
    assert scheduler.get_status() == UpdateStatus(1, 1, "the disk is full", is_disk_full=True)
    assert "the disk is full" in caplog.text
    fake_update(0)
    scheduler.update_if_due()
    assert scheduler.get_status().is_healthy


def test_full_disk_is_reported_while_no_update_is_due(scheduler, fake_update, monkeypatch):
    fake_update(0)
    scheduler.update_if_due()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=4096))
    scheduler.update_if_due()
    assert scheduler.get_status() == UpdateStatus(is_disk_full=True)


def test_refused_update_is_retried_only_after_the_store_changes(scheduler, store, fake_update):
    fake_update(2, "poirec update: error: Release refused. The data looks damaged.")
    scheduler.update_if_due()
    scheduler.update_if_due()
    assert scheduler.get_status().failure_count == 1
    store.delete_user("u1")
    scheduler.update_if_due()
    assert scheduler.get_status().failure_count == 2


def test_export_with_only_damaged_versions_is_a_failure(scheduler, export_dir):
    shutil.rmtree(export_dir / "1/assets.extra")
    scheduler.update_if_due()
    assert scheduler.get_status().last_error == "every version is damaged"


def test_successful_update_keeps_the_newest_ten_versions(scheduler, export_dir, fake_update):
    for number in range(2, 13):
        copy_first_version(export_dir, number)
    fake_update(0)
    scheduler.update_if_due()
    assert get_version_numbers(export_dir) == list(range(3, 13))


def test_variant_that_needs_training_is_unhealthy_until_it_reflects_a_deletion(
    store, export_dir, fake_update, tmp_path
):
    fake_update(0)
    variant_version = shutil.copytree(export_dir, tmp_path / "variant") / "1"
    shutil.rmtree(variant_version / PARTS_PATH)
    scheduler = UpdateScheduler(store, export_dir, 1, create_experiment(variant_version.parent))
    scheduler.update_if_due()
    assert scheduler.get_status().is_healthy
    deleted_count = store.delete_user(CITY.user_id[0])
    scheduler.update_if_due()
    scheduler.update_if_due()
    assert scheduler.get_status() == UpdateStatus(1, 1, "a model that can't be updated predates a deletion")
    assert str(variant_version.parent) in scheduler.get_status().last_detail
    ExportMetadata.read(variant_version).model_copy(update={"store_deleted_rows": deleted_count}).write(variant_version)
    scheduler.update_if_due()
    assert scheduler.get_status().is_healthy


@pytest.mark.slow
def test_deletion_reaches_the_export_of_a_variant(export_dir, tmp_path):
    with create_store(tmp_path, TRAINING_ROWS) as store:
        deleted_count = store.delete_user("u1")
        scheduler = UpdateScheduler(store, tmp_path / "no-model", 1, create_experiment(export_dir))
        scheduler.update_if_due()
        scheduler.update_if_due()
    assert get_version_numbers(export_dir) == [2]
    assert ExportMetadata.read(export_dir / "2").store_deleted_rows == deleted_count > 0


@pytest.mark.slow
def test_real_refusal_is_recognised(scheduler):
    scheduler.update_if_due()
    assert scheduler.get_status().last_error == "the release guard refused the update"


@pytest.mark.slow
def test_partly_copied_version_is_logged_and_does_not_stop_updates(export_dir, tmp_path, caplog):
    shutil.rmtree(copy_first_version(export_dir, 2) / "assets.extra")
    with create_store(tmp_path, TRAINING_ROWS) as store:
        scheduler = UpdateScheduler(store, export_dir, interval_seconds=1)
        scheduler.update_if_due()
        scheduler.update_if_due()
    assert "Skipping damaged version 2" in caplog.text
    assert get_version_numbers(export_dir) == [1, 2, 3]
