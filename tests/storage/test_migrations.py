"""Creating and migrating the schema."""

import multiprocessing
import sqlite3
import tarfile
from contextlib import closing

import pytest
import sqlalchemy as sql
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from poirec_tf import PoirecError
from poirec_tf.data.io.sql_reader import open_database
from poirec_tf.storage.migrations import VERSION_TABLE
from poirec_tf.storage.schema import METADATA, SCHEMA_VERSION
from poirec_tf.storage.store import Store
from tests.support import ROOT


@pytest.fixture
def released_store(tmp_path):
    """The path of a schema-1 store that release 0.2.0 wrote."""
    with tarfile.open(ROOT / "tests/released/format-2.tar.xz") as archive:
        (tmp_path / "released.db").write_bytes(archive.extractfile("app.db").read())
    return tmp_path / "released.db"


def read_tables(url):
    engine = open_database(url, poolclass=sql.NullPool)
    with engine.connect() as connection:
        return {
            table: connection.execute(sql.text(f"SELECT * FROM {table} ORDER BY 1")).mappings().all()
            for table in ("checkins", "places")
        }


def copy_to_postgres(path, url):
    """Copy the tables and rows of a SQLite store."""
    source = sql.create_engine(f"sqlite:///{path}", poolclass=sql.NullPool)
    metadata = sql.MetaData()
    metadata.reflect(source)
    for table in metadata.tables.values():
        for column in table.columns:
            column.type = column.type.as_generic()
    with source.connect() as reader, open_database(url, poolclass=sql.NullPool).begin() as writer:
        metadata.create_all(writer)
        for table in metadata.tables.values():
            writer.execute(table.insert(), reader.execute(table.select()).mappings().all())


def open_store_after_barrier(url, barrier):
    barrier.wait()
    Store(url).close()


def open_store_concurrently(url):
    """Open the store from three processes at once, and return their exit codes."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["poirec_tf.storage.store", "alembic.command", "pytest", "psycopg"])
    barrier = context.Barrier(3)
    processes = [context.Process(target=open_store_after_barrier, args=(url, barrier)) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_migrations_create_the_declared_schema(database):
    Store(database).close()
    with open_database(database, poolclass=sql.NullPool).connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, METADATA) == []
        assert context.get_current_revision() == str(SCHEMA_VERSION)


def test_concurrent_servers_create_one_schema(database):
    assert open_store_concurrently(database) == [0, 0, 0]


def test_concurrent_servers_migrate_a_released_store_with_every_row(released_store, database):
    if database.startswith("sqlite"):
        database = f"sqlite:///{released_store}"
    else:
        copy_to_postgres(released_store, database)
    before = read_tables(database)
    assert open_store_concurrently(database) == [0, 0, 0]
    after = read_tables(database)
    new_columns = {"from_api": False, "completed_category": "", "completed_name": ""}
    assert after["checkins"] == [{**row, **new_columns} for row in before["checkins"]]
    assert after["places"] == [{**row, "boost": None} for row in before["places"]]
    with Store(database) as store:
        assert store.read_state().schema_version == SCHEMA_VERSION
        assert store.read_state().deleted_rows > 0


def test_schema_3_store_keeps_its_rows_and_gains_traces(database, tmp_path):
    (tmp_path / "app.db").touch()
    with open_database(database, poolclass=sql.NullPool).begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "poirec_tf.storage:migrations")
        command.upgrade(config, "3")
        connection.execute(sql.text("INSERT INTO poirec_users VALUES ('ann', '[\"food\"]')"))
    with Store(database) as store:
        assert store.preferences.read_interests("ann") == ["food"]
        assert store.read_state().revised_rows == 0
        trace = store.traces.read_trace("ann")
        assert store.traces.write_trace(trace, trace._replace(last_point_time=1), [])


def test_later_schema_is_rejected(database):
    with Store(database) as store:
        store.write_state(schema_version=SCHEMA_VERSION + 1)
    with pytest.raises(PoirecError, match="later release"):
        Store(database)


def test_table_of_another_application_is_rejected(tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as connection:
        connection.execute("CREATE TABLE places (id)")
    with pytest.raises(PoirecError, match="'places' of another application"):
        Store(str(tmp_path / "app.db"))
