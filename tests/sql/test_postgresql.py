"""The three drivers count what a real PostgreSQL says that it was sent."""

import asyncio
import io
from contextlib import closing

import asyncpg
import psycopg
import psycopg.sql
import psycopg2
import psycopg2.extras
import psycopg2.pool
import psycopg2.sql
import psycopg_pool
import pytest

import forkmeter
from tests.support.drivers import allow, as_the_server_counts, counted, refuse

DB, CONNECT = "postgresql postgres", "postgresql (connect)"
TABLE = "CREATE TEMP TABLE t (a int UNIQUE)"
ROWS = "SELECT generate_series(1, 5)"


@pytest.fixture
def address(app, postgresql):
    return {**postgresql.address, "dbname": "postgres"}


@pytest.fixture
def same(app, postgresql):
    return as_the_server_counts(app, postgresql, DB)


@pytest.fixture(params=[psycopg, psycopg2], ids=lambda driver: driver.__name__)
def driver(request):
    return request.param


def test_statements_transactions_and_named_cursors(driver, address, same):
    sql = driver.sql
    with same as calls, closing(driver.connect(**address)) as connection:
        cursor = connection.cursor()
        cursor.execute(TABLE)
        cursor.execute(query="INSERT INTO t VALUES (1)")
        cursor.execute(sql.SQL("UPDATE {} SET a = %s").format(sql.Identifier("t")), [2])
        connection.commit()
        connection.commit()  # which sends nothing
        cursor.execute(b"DELETE FROM t")
        connection.rollback()
        with connection.cursor("pages") as named:
            named.itersize = 3
            named.execute(ROWS)
            assert named.fetchone() == (1,)
            named.scroll(1)
            assert named.fetchmany(1) == [(3,)]
        with connection.cursor("rows") as named:
            named.itersize = 2
            named.execute(ROWS)
            assert [a for (a,) in named] == [1, 2, 3, 4, 5]

    assert (calls["BEGIN"], calls["UPDATE"], calls["DECLARE"]) == (3, 1, 2)


@pytest.mark.parametrize("rows", [0, 4, 5])
def test_the_end_of_a_named_cursor_is_no_error(app, driver, address, same, rows):
    with same, closing(driver.connect(**address)) as connection, connection.cursor("rows") as named:
        named.itersize = 2
        named.execute("SELECT generate_series(1, %s::int)", [rows])
        assert len(list(named)) == rows

    assert app.figures(DB).errors == 0


def test_a_named_cursor_can_fail_on_a_later_page(app, driver, address):
    with closing(driver.connect(**address)) as connection, connection.cursor("rows") as named:
        named.itersize = 2
        named.execute("SELECT 1 / (3 - a) FROM generate_series(1, 5) AS a")
        with pytest.raises(driver.errors.DivisionByZero):
            list(named)

    fetches = app.figures(DB, request_code="FETCH")
    assert (fetches.calls, fetches.errors, fetches.response_codes) == (2, 1, {"22012": 1})


def test_a_batch_is_one_call(app, driver, address):
    with closing(driver.connect(**address)) as connection, connection.cursor() as cursor:
        cursor.execute(TABLE)
        cursor.executemany("INSERT INTO t VALUES (%s)", ([n] for n in range(9)))
        assert cursor.rowcount == 9

    assert counted(app, DB)["INSERT"] == 1


def test_failures_have_their_sqlstate_and_a_connection_that_fails_counts_apart(app, driver, address):
    with closing(driver.connect(**address)) as connection, pytest.raises(driver.errors.DivisionByZero):
        connection.cursor().execute("SELECT 1 / 0")
    with pytest.raises(driver.InterfaceError if driver is psycopg2 else driver.OperationalError):
        connection.commit()
    with pytest.raises(driver.OperationalError):
        driver.connect(**address | {"dbname": "missing"})

    assert (app.figures(DB).errors, app.figures(DB).response_codes) == (1, {"22012": 1})
    assert (app.figures(CONNECT).calls, app.figures(CONNECT).errors) == (2, 1)


def test_a_refusal_sends_nothing_and_the_transaction_goes_on(driver, address, same):
    with same, closing(driver.connect(**address)) as connection, connection.cursor() as cursor:
        cursor.execute(TABLE)
        for value, end in ((1, connection.commit), (2, connection.rollback)):
            cursor.execute("INSERT INTO t VALUES (%s)", [value])
            refuse(DB)
            with pytest.raises(forkmeter.Blocked):
                cursor.execute("DELETE FROM t")
            end()
            allow()
        cursor.execute("SELECT a FROM t")
        assert cursor.fetchall() == [(1,)]


def test_psycopg_with_blocks_copy_streams_pipelines_and_a_pool(app, address, same):
    with same as calls, psycopg_pool.ConnectionPool(kwargs=address, min_size=1) as pool:
        pool.wait()
        with pool.connection() as connection:
            assert type(connection) is psycopg.Connection
            pool.check_connection(connection)
            with connection.transaction():
                connection.execute(TABLE)
                with connection.transaction(force_rollback=True), connection.cursor() as cursor:
                    with cursor.copy("COPY t FROM STDIN") as copy:
                        app.advance(seconds=1)
                        copy.write_row([1])
                    assert list(cursor.stream("SELECT a FROM t")) == [(1,)]
            with connection.pipeline():
                assert psycopg.ClientCursor(connection).execute("SELECT %s", [7]).fetchone() == (7,)

    assert (calls["SAVEPOINT"], calls["SELECT"]) == (1, 2)
    assert app.figures(DB, request_code="COPY").seconds == 1


def test_psycopg_async(app, address, same):
    async def main():
        async with (
            psycopg_pool.AsyncConnectionPool(kwargs=address, min_size=1) as pool,
            pool.connection() as db,
        ):
            await db.execute(TABLE)
            async with db.transaction(), db.cursor() as cursor:
                await cursor.executemany("INSERT INTO t VALUES (%s)", [[1]])
                async with cursor.copy("COPY t FROM STDIN") as copy:
                    await copy.write_row([2])
                assert [a async for (a,) in cursor.stream("SELECT a FROM t")] == [1, 2]
            async with db.cursor("rows") as named:
                await named.execute(ROWS)
                assert len(await named.fetchall()) == 5
            refuse(DB)
            with pytest.raises(forkmeter.Blocked):
                async with db.transaction():
                    await db.execute("DELETE FROM t")

    with same as calls:
        asyncio.run(main())

    assert (calls["ROLLBACK"], calls["COMMIT"], app.figures(CONNECT).calls) == (1, 1, 1)


def test_psycopg2_with_factories_extras_copy_and_a_pool(address, same):
    pool = psycopg2.pool.SimpleConnectionPool(1, 1, cursor_factory=psycopg2.extras.RealDictCursor, **address)
    with same as calls, pool.getconn() as connection, connection.cursor() as cursor:
        assert type(connection) is psycopg2._psycopg.connection
        cursor.execute(TABLE)
        psycopg2.extras.execute_values(cursor, "INSERT INTO t VALUES %s", [[1], [2], [3]], page_size=2)
        cursor.copy_from(io.StringIO("4\n"), "t")
        cursor.copy_expert("COPY t TO STDOUT", io.StringIO())
        cursor.callproc("abs", [-1])
        assert list(cursor) == [{"abs": 1}]
        with connection.cursor("rows") as named:
            named.execute("SELECT a FROM t")
            assert [row["a"] for row in named] == [1, 2, 3, 4]
    pool.closeall()

    assert (calls["INSERT"], calls["COPY"], calls["COMMIT"]) == (2, 2, 1)


def test_asyncpg(app, postgresql, same):
    async def main():
        async with closing_async(await asyncpg.connect(**postgresql.address, database="postgres")) as db:
            await db.execute(TABLE)
            await db.execute("INSERT INTO t VALUES ($1)", 1)
            await db.executemany(command="INSERT INTO t VALUES ($1)", args=[[2]])
            await db.copy_to_table("t", source=io.BytesIO(b"3\n"))
            assert (await db.fetchval(ROWS), len(await db.fetch(query=ROWS))) == (1, 5)
            assert await (await db.prepare("SELECT $1::int")).fetchrow(7) == (7,)
            async with db.transaction():
                assert [a async for (a,) in db.cursor(ROWS)] == [1, 2, 3, 4, 5]
            with pytest.raises(asyncpg.UniqueViolationError):
                await db.execute("INSERT INTO t VALUES (1)")

    with same as calls:
        asyncio.run(main())

    assert (calls["SELECT"], app.figures(DB).response_codes) == (4, {"23505": 1})


class closing_async(closing):
    async def __aenter__(self):
        return self.thing

    async def __aexit__(self, *_):
        await self.thing.close()


def test_a_pool_of_asyncpg_keeps_its_connection_through_a_refusal_and_a_cancellation(app, postgresql):
    async def main():
        async with asyncpg.create_pool(**postgresql.address, database="postgres", min_size=1) as pool:
            first = await pool.fetchval("SELECT pg_backend_pid()")
            with pytest.raises(asyncio.TimeoutError):
                async with pool.acquire() as db:
                    await asyncio.wait_for(db.execute("SELECT pg_sleep(60)"), 0.05)
            refuse(DB)
            with pytest.raises(forkmeter.Blocked):
                async with pool.acquire() as db, db.transaction():
                    await db.fetch(ROWS)
            allow()
            assert await pool.fetchval("SELECT pg_backend_pid()") == first

    asyncio.run(main())

    figures = app.figures(DB)
    assert (figures.blocked, figures.errors, figures.response_codes) == (1, 0, {"cancelled": 1})
    assert (app.figures(CONNECT).calls, figures.in_flight) == (1, 0)


def test_a_statement_awaits_its_turn_under_a_queueing_rule(live_app, postgresql):
    forkmeter.load_rules(
        "flow", [{"resource": DB, "count": 100, "controlBehavior": 2, "maxQueueingTimeMs": 9000}]
    )

    async def main():
        async with closing_async(await asyncpg.connect(**postgresql.address, database="postgres")) as db:
            return [await db.fetchval("SELECT 1") for _ in range(5)]

    assert asyncio.run(main()) == [1] * 5
    assert (live_app.figures(DB).calls, live_app.figures(DB).blocked) == (5, 0)
