from importlib import import_module

import pytest

from forkmeter import _native
from forkmeter._auto import sql
from forkmeter._auto.libraries import LIBRARIES
from tests.support import databases

DRIVERS = ("aiosqlite", "asyncpg", "mysqlclient", "psycopg", "psycopg2", "pymysql", "sqlite3")


@pytest.fixture(scope="session")
def postgresql():
    with databases.postgresql() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with databases.mariadb() as server:
        yield server


@pytest.fixture(autouse=True)
def _metered(monkeypatch, caplog):
    """The drivers are metered as under `forkmeter run` until the test ends, and none of them has puzzled us."""
    before, replace = [], sql.Driver.replace

    def noting(driver, owner, name, make):
        before.extend((owner, each, vars(owner).get(each)) for each in (name, "_forkmeter_replaced"))
        replace(driver, owner, name, make)

    with monkeypatch.context() as patch:
        patch.setattr(sql.Driver, "replace", noting)
        monkeypatch.setattr("psycopg.connect", import_module("psycopg").connect)
        for library, ours in LIBRARIES.items():
            if ours in DRIVERS:
                import_module(f"forkmeter._auto.{ours}").meter(import_module(library))
    yield
    for owner, name, original in reversed(before):
        if not isinstance(owner, type):
            setattr(owner, name, original or ())
        elif original is None and name != "_forkmeter_replaced":
            delattr(owner, name)
        else:
            _native.set_on_type(owner, name, original or ())
    for resources in (sql.SQLITE, sql.POSTGRESQL, sql.MYSQL):
        resources.clear()
    assert [
        record.message for record in caplog.get_records("call") if "not as expected" in record.message
    ] == []
