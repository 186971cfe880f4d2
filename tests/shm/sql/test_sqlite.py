"""sqlite3 is counted, and stays itself."""

import gc
import pickle
import sqlite3
import sys
import warnings
from contextlib import closing
from unittest import mock

import pytest

import forkmeter
from forkmeter._auto import sql
from forkmeter._auto.sqlite3 import meter
from forkmeter_exporter._history.database import Database
from tests.support.drivers import allow, counted, inner, metered, refuse
from tests.support.metrics import scrape
from tests.support.processes import run_python

SHOP = "sqlite shop.db"


@pytest.fixture(autouse=True)
def _metered(caplog):
    with metered(caplog, "sqlite3"):
        yield


@pytest.fixture
def shop(app, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.execute("CREATE TABLE t (a UNIQUE)")
        yield connection


def resources(app):
    return scrape(app.name).by("resource", "calls_total")


def test_each_way_to_run_a_statement_counts_once(app, shop):
    meter(sqlite3)  # as after a reload
    shop.execute("INSERT INTO t VALUES (?)", [1])
    shop.executemany("INSERT INTO t VALUES (?)", ([n] for n in (2, 3)))
    shop.commit()
    shop.commit()  # which has nothing to do
    shop.executescript("BEGIN; DELETE FROM t WHERE a = 3; COMMIT")
    with shop:
        shop.cursor().execute("UPDATE t SET a = -a")
    with pytest.raises(KeyError), shop:
        shop.cursor().executemany("UPDATE t SET a = a + ?", [[10]])
        raise KeyError

    assert shop.execute("SELECT a FROM t ORDER BY a").fetchall() == [(-2,), (-1,)]
    assert counted(app, SHOP) == {
        "CREATE": 1,
        "INSERT": 2,
        "DELETE": 1,
        "UPDATE": 2,
        "SELECT": 1,
        "COMMIT": 2,
        "ROLLBACK": 1,
    }


class Subclass(sqlite3.Cursor):
    pass


@pytest.mark.parametrize("factory", [sqlite3.Cursor, Subclass])
@pytest.mark.parametrize(
    "read",
    [
        list,
        lambda cursor: cursor.fetchall(),
        lambda cursor: cursor.fetchmany(size=9),
        lambda cursor: list(iter(cursor.fetchone, None)),
    ],
)
def test_the_time_to_find_later_rows_is_the_databases_and_adds_no_call(app, shop, read, factory):
    shop.executemany("INSERT INTO t VALUES (?)", [[n] for n in range(4)])
    shop.create_function("slowly", 1, lambda a: app.advance(seconds=1) or a)

    with forkmeter.entry("/cart", inbound=True):
        cursor = shop.cursor(factory).execute("SELECT slowly(a) FROM t")
        app.advance(seconds=10)
        assert read(cursor) == [(0,), (1,), (2,), (3,)]

    assert inner(app, SHOP) == (1, 4, 10)


def test_an_error_in_a_later_row_reaches_the_app(app, shop):
    shop.executemany("INSERT INTO t VALUES (?)", [[n] for n in range(4)])
    shop.create_function("slowly", 1, lambda a: app.advance(seconds=1) or 1 / (3 - a))

    with forkmeter.entry("/cart", inbound=True), pytest.raises(sqlite3.OperationalError):
        list(shop.execute("SELECT slowly(a) FROM t"))

    assert inner(app, SHOP) == (1, 4, 0)


def test_objects_keep_their_types(app, shop):
    class Cursor(sqlite3.Cursor):
        def execute(self, text):
            return super().execute(text.replace("ONE", "1"))

    class Connection(sqlite3.Connection):
        def __init__(self, *_, **__):
            super().__init__(database=":memory:")

    cursor = shop.cursor()
    assert (type(shop), type(cursor)) == (sys.modules["_sqlite3"].Connection, sys.modules["_sqlite3"].Cursor)
    assert cursor.execute("SELECT 1") is cursor
    assert sqlite3.Cursor.execute.__name__ == "execute"
    with pytest.raises(TypeError, match="immutable"):
        sqlite3.Cursor.execute = None
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(shop)
    mock.create_autospec(sqlite3.Cursor, instance=True).execute("SELECT 1")
    with closing(sqlite3.connect("ignored", factory=Connection)) as own:
        assert own.cursor(Cursor).execute("SELECT ONE").fetchone() == (1,)
    assert counted(app, "sqlite :memory:") == {"SELECT": 1}


def test_a_warning_of_sqlite3_points_to_the_apps_line(shop):
    class Name:
        def __fspath__(self):
            warnings.warn("as sqlite3 would", stacklevel=2)
            return ":memory:"

    sqlite3.register_adapter(Name, lambda name: warnings.warn("again", stacklevel=2))
    with pytest.warns(UserWarning) as said:
        sqlite3.Connection(Name()).close()
        shop.execute("SELECT ?", [Name()])

    assert {said[0].filename, said[-1].filename} == {__file__}


def test_wrong_calls_raise_what_sqlite3_raises(app, shop):
    for call in (
        shop.cursor().execute,
        lambda: shop.execute(None),
        sqlite3.Connection.commit,
        sqlite3.connect,
    ):
        with pytest.raises(TypeError):
            call()
    with pytest.raises(TypeError):
        sqlite3.Cursor.execute(5, "SELECT 1")
    shop.close()
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        shop.commit()

    assert resources(app) == {SHOP: 1}


def test_a_failure_is_an_error_with_the_code_that_sqlite_gives(app, shop):
    with pytest.raises(sqlite3.IntegrityError):
        shop.execute("INSERT INTO t VALUES (1), (1)")

    figures = app.figures(SHOP, request_code="INSERT")
    assert (figures.calls, figures.errors) == (1, 1)
    assert figures.response_codes == ({"SQLITE_CONSTRAINT_UNIQUE": 1} if sys.version_info >= (3, 11) else {})


@pytest.mark.parametrize(
    ("database", "resource"),
    [
        ("file:{}/my%20shop.db?mode=rwc&key=hunter2#part", "sqlite my shop.db"),
        ("file::memory:?cache=shared", "sqlite :memory:"),
        ("", "sqlite"),
    ],
)
def test_the_resource_has_only_the_files_name(app, tmp_path, database, resource):
    with closing(sqlite3.connect(database.format(tmp_path).encode(), uri=True)) as connection:
        connection.execute("SELECT 1")

    assert resources(app) == {resource: 1}


def test_a_database_for_each_tenant_crowds_out_neither_the_app_nor_a_rule(app, tmp_path, monkeypatch):
    monkeypatch.setenv("FORKMETER_MAX_HOSTS", "20")
    forkmeter.load_rules("flow", [{"resource": "sqlite 49.db", "count": 1}])
    for tenant in [*range(50), 0, 19]:
        with closing(sqlite3.connect(tmp_path / f"{tenant}.db")) as connection:
            connection.execute("SELECT 1")

    calls = resources(app)
    assert (calls["sqlite 0.db"], calls["sqlite 19.db"], calls["sqlite 49.db"]) == (2, 2, 1)
    assert (len(calls), calls["sqlite __overflow__"], len(sql.SQLITE)) == (22, 29, sql.MOST_KEPT)


def test_nothing_is_kept_of_a_connection_that_is_gone(app):
    resource = sql.SQLITE[":memory:"]
    before = sys.getrefcount(resource)
    connections = [sqlite3.connect(":memory:") for _ in range(20)]
    assert sys.getrefcount(resource) == before + 20

    while connections:
        connections.pop().close()
    gc.collect()

    assert sys.getrefcount(resource) == before


def test_a_refusal_leaves_the_transaction_to_be_ended_either_way(app, shop):
    for value, end in ((1, shop.commit), (2, shop.rollback), (3, lambda: shop.execute("ROLLBACK"))):
        allow()
        shop.execute("INSERT INTO t VALUES (?)", [value])
        refuse(SHOP)
        with pytest.raises(forkmeter.Blocked):
            shop.execute("DELETE FROM t")
        assert shop.in_transaction
        end()
        assert not shop.in_transaction
    allow()

    assert shop.execute("SELECT a FROM t").fetchall() == [(1,)]


def test_rollbacks_that_succeed_neither_hold_a_breaker_closed_nor_close_it(app, shop):
    rule = {"resource": SHOP, "grade": 1, "count": 0.9, "minRequestAmount": 3, "timeWindow": 5}
    app.advance(seconds=5)
    forkmeter.load_rules("degrade", [rule])

    def attempt():
        shop.execute("BEGIN")
        with pytest.raises((sqlite3.Error, forkmeter.Blocked)) as caught, shop:
            shop.execute("SELECT * FROM missing")
        return caught.type is forkmeter.Blocked

    assert [attempt() for _ in range(5)] == [False, False, False, True, True]
    app.advance(seconds=6)
    assert [attempt() for _ in range(2)] == [False, True]


def test_the_collector_does_not_count_its_own_history(app, shop, tmp_path):
    with closing(Database(tmp_path / "history.db", create=True)) as history:
        assert history._connect().execute("SELECT 1").fetchone() == (1,)

    assert resources(app) == {SHOP: 1}


def test_the_hook_meters_connections_from_before_and_after_it(app):
    run_python("""
        from sqlite3 import connect
        early = connect(":memory:")
        for _ in range(100):  # until Python has specialised these calls
            early.cursor().execute("SELECT 1")
        import forkmeter.auto
        for connection in (early, connect(":memory:"), early):
            connection.cursor().execute("SELECT 1")
    """)

    assert resources(app) == {"sqlite": 2, "sqlite :memory:": 1}
