"""Behaviour that is specific to SQLite."""

import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from poirec_tf import PoirecError
from poirec_tf.storage.records import StoredCheckin
from poirec_tf.storage.store import Store


def make_checkin(user_id, unix_time=1):
    return StoredCheckin(user_id, "p", unix_time, 0, 51.5, -0.1)


def read_files(directory):
    return b"".join(path.read_bytes() for path in directory.iterdir())


def test_old_sqlite_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(PoirecError, match=r"3\.35 or later; this Python has 3\.34\.1"):
        Store(str(tmp_path / "app.db"))


def test_files_are_readable_only_by_their_owner(tmp_path):
    with Store(str(tmp_path / "app.db")) as store:
        store.add_checkins([make_checkin("u")])
        assert {path.stat().st_mode & 0o077 for path in tmp_path.iterdir()} == {0}


@pytest.mark.parametrize("is_large_file", [False, True])
def test_deleted_ids_leave_the_files(tmp_path, monkeypatch, is_large_file):
    if is_large_file:
        monkeypatch.setattr("poirec_tf.storage.store.MAX_INLINE_REBUILD_BYTES", 0)
    generator = random.Random(2)  # With this seed, `secure_delete` alone leaves one of the deleted ids.
    user_ids = [f"user-{generator.getrandbits(64):016x}" for _ in range(120)]
    with Store(str(tmp_path / "app.db")) as store:
        # Interleaved inserts split index pages, which leaves stale copies of ids in their free space.
        store.add_checkins([make_checkin(generator.choice(user_ids), unix_time) for unix_time in range(4000)])
        for user_id in user_ids[:60]:
            store.delete_user(user_id)
        if is_large_file:
            store.erase_deleted_rows()
        content = read_files(tmp_path)
    assert [user_id for user_id in user_ids if user_id.encode() in content] == user_ids[60:]


def test_writes_proceed_while_a_deletion_waits_for_a_reader(tmp_path):
    path = tmp_path / "app.db"
    with Store(str(path), timeout_seconds=60) as store, ThreadPoolExecutor(1) as pool:
        store.add_checkins([make_checkin("deleted-user")])
        with closing(sqlite3.connect(path)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM checkins").fetchall()
            deletion = pool.submit(store.delete_user, "deleted-user")
            while store.read_history("deleted-user"):
                pass
            for unix_time in range(20):
                store.add_checkins([make_checkin("other", unix_time)])
            assert not deletion.done()
        assert deletion.result() == 1
        assert b"deleted-user" not in read_files(tmp_path)
