"""The queries that a server repeats must not grow with the store."""

import sqlalchemy as sql

from poirec_tf.storage.records import StoredCheckin
from poirec_tf.storage.store import Store


def count_fingerprint_instructions(store):
    """Return how many instructions SQLite's virtual machine executes for one `compute_fingerprint`."""
    instructions = []

    def install_counter(connection, *_):
        connection.set_progress_handler(lambda: instructions.append(None), 1)

    store.compute_fingerprint()
    sql.event.listen(sql.Pool, "checkout", install_counter)
    try:
        store.compute_fingerprint()
    finally:
        sql.event.remove(sql.Pool, "checkout", install_counter)
    return len(instructions)


def test_fingerprint_does_not_scan_the_checkins(tmp_path):
    instruction_counts = []
    for row_count in (1, 500):
        with Store(str(tmp_path / f"{row_count}.db")) as store:
            store.add_checkins([StoredCheckin("u", "p", unix_time, 0, 51.5, -0.1) for unix_time in range(row_count)])
            instruction_counts.append(count_fingerprint_instructions(store))
    assert 0 < instruction_counts[1] == instruction_counts[0]
