"""Both drivers count what a real MariaDB says that it was sent."""

from contextlib import closing
from importlib import import_module

import pytest

import forkmeter
from tests.support.drivers import allow, as_the_server_counts, inner, refuse

DB, CONNECT = "mysql shop", "mysql (connect)"


@pytest.fixture(params=["pymysql", "MySQLdb"])
def driver(request, mariadb):
    import_module(f"{request.param}.cursors")
    return import_module(request.param)


@pytest.fixture
def connection(app, driver, mariadb):
    with closing(driver.connect(**mariadb.address, database="shop")) as connection:
        connection.query("CREATE TEMPORARY TABLE t (a int UNIQUE) ENGINE=InnoDB")
        yield connection


def test_statements_batches_and_transactions(app, driver, mariadb, connection):
    with as_the_server_counts(app, mariadb, DB) as calls, connection.cursor() as cursor:
        connection.begin()
        cursor.executemany("INSERT INTO t VALUES (%s)", [[1], [2], [3]])
        cursor.executemany("UPDATE t SET a = -a WHERE a = %s", [[1], [2]])
        connection.commit()
        connection.query(b"DELETE FROM t")
        connection.rollback()
        with connection.cursor(driver.cursors.SSDictCursor) as unbuffered:
            unbuffered.execute("SELECT a FROM t ORDER BY a")
            assert [row["a"] for row in unbuffered] == [-2, -1, 3]

    assert type(connection) is driver.connections.Connection
    assert (calls["INSERT"], calls["UPDATE"], calls["SELECT"]) == (1, 2, 1)


def test_failures_have_their_number_and_a_connection_that_fails_counts_apart(
    app, driver, mariadb, connection
):
    with pytest.raises(driver.IntegrityError):
        connection.cursor().execute("INSERT INTO t VALUES (1), (1)")
    with pytest.raises(driver.OperationalError):
        driver.connect(**mariadb.address, database="missing")

    assert (app.figures(DB).errors, app.figures(DB).response_codes) == (1, {"1062": 1})
    assert (app.figures(CONNECT).calls, app.figures(CONNECT).response_codes) == (2, {"1049": 1})


def test_a_refusal_sends_nothing_and_the_transaction_goes_on(app, mariadb, connection):
    with as_the_server_counts(app, mariadb, DB), connection.cursor() as cursor:
        for value, end in ((1, connection.commit), (2, connection.rollback)):
            cursor.execute("INSERT INTO t VALUES (%s)", [value])
            refuse(DB)
            with pytest.raises(forkmeter.Blocked):
                cursor.execute("DELETE FROM t")
            end()
            allow()
        cursor.execute("SELECT a FROM t")
        assert cursor.fetchall() == ((1,),)


@pytest.mark.parametrize("kind", ["Cursor", "SSCursor"])
def test_reading_the_rows_is_the_databases_time_once(app, driver, mariadb, kind):
    slowly = driver.converters.conversions | {
        3: lambda text: app.advance(seconds=1)
    }  # 3 is an integer's type
    with closing(driver.connect(**mariadb.address, database="shop", conv=slowly)) as connection:
        cursor = connection.cursor(getattr(driver.cursors, kind))
        with forkmeter.entry("/cart", inbound=True):
            cursor.execute("SELECT 1 UNION SELECT 2 UNION SELECT 3")
            app.advance(seconds=10)
            assert len(cursor.fetchall()) == 3

    assert inner(app, DB) == (1, 3, 10)
