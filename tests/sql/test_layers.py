"""A query counts once, under its request, whatever stands between the app and the driver."""

import asyncio
import json
import sqlite3
from contextlib import closing

import psycopg2
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

import forkmeter
from forkmeter._auto import sql, status
from tests.support.drivers import allow, as_the_server_counts, counted, inner, refuse
from tests.support.processes import run_python

metadata = sqlalchemy.MetaData()
items = sqlalchemy.Table(
    "items", metadata, sqlalchemy.Column("price", sqlalchemy.Integer), prefixes=["TEMPORARY"]
)


def url_and_resource(request, dialect):
    if dialect.startswith("sqlite"):
        return f"{dialect}:///{request.getfixturevalue('tmp_path')}/shop.db", "sqlite shop.db"
    if dialect.startswith("mysql"):
        socket = request.getfixturevalue("mariadb").address["unix_socket"]
        return f"{dialect}://app@/shop?unix_socket={socket}", "mysql shop"
    return (
        f"{dialect}://app@/postgres?host={request.getfixturevalue('postgresql').address['host']}",
        "postgresql postgres",
    )


def shop(connection, resource):
    """Five queries in a request, then a refusal that takes its savepoint back and no more."""
    connection.execute(sqlalchemy.schema.CreateTable(items))
    connection.execute(items.insert().values(price=1))
    with forkmeter.entry("/cart", inbound=True):
        for _ in range(5):
            assert connection.scalar(items.select()) == 1
    with pytest.raises(forkmeter.Blocked), connection.begin_nested():
        connection.execute(items.insert().values(price=2))
        refuse(resource)
        connection.execute(items.delete())
    connection.commit()
    allow()
    assert connection.scalars(items.select()).all() == [1]


@pytest.mark.parametrize(
    "dialect", ["sqlite", "postgresql+psycopg", "postgresql+psycopg2", "mysql+pymysql", "mysql+mysqldb"]
)
def test_sqlalchemy(app, request, dialect):
    url, resource = url_and_resource(request, dialect)
    engine = sqlalchemy.create_engine(url)
    with engine.connect() as connection:
        shop(connection, resource)
    engine.dispose()

    assert inner(app, resource)[0] == 5


@pytest.mark.parametrize("dialect", ["sqlite+aiosqlite", "postgresql+psycopg", "postgresql+asyncpg"])
def test_sqlalchemy_async(app, request, dialect):
    url, resource = url_and_resource(request, dialect)

    async def main():
        engine = create_async_engine(url)
        try:
            async with engine.connect() as connection:
                await connection.run_sync(shop, resource)
        finally:
            await engine.dispose()

    asyncio.run(main())

    assert inner(app, resource)[0] == 5


DJANGO = """
    import asyncio, json, os, sys
    import forkmeter.auto
    exec(os.environ["FIRST"])
    import django
    from django.conf import settings
    settings.configure(DATABASES={"default": json.loads(os.environ["DATABASE"])}, TIME_ZONE="Asia/Tokyo", USE_TZ=False)
    django.setup()
    from django.db import connection, models, transaction

    class Item(models.Model):
        class Meta:
            app_label, db_table = "shop", f"item{os.getpid()}"

    with connection.schema_editor() as editor:
        editor.create_model(Item)
    Item.objects.bulk_create(Item() for _ in range(5))
    with forkmeter.entry("/cart", inbound=True):
        for item in Item.objects.all():
            item.refresh_from_db()
    with forkmeter.entry("/async", inbound=True):
        assert asyncio.run(Item.objects.acount()) == 5
    with transaction.atomic():
        Item.objects.create()
        try:
            with transaction.atomic():
                Item.objects.create()
                forkmeter.load_rules("flow", [{"resource": os.environ["RESOURCE"], "count": 0}])
                Item.objects.create()
        except forkmeter.Blocked:
            pass
    forkmeter.load_rules("flow", [])
    assert len(list(Item.objects.iterator(chunk_size=4))) == 6
"""


def django(app, engine, resource, first="", **database):
    database["ENGINE"] = f"django.db.backends.{engine}"
    result = run_python(DJANGO, env={"DATABASE": json.dumps(database), "RESOURCE": resource, "FIRST": first})

    assert result.stderr == ""
    assert (inner(app, resource)[0], app.figures(resource).blocked) == (6, 1)
    assert inner(app, resource, "/async")[0] >= 1  # its thread sets up a connection first


def test_django_on_sqlite(app, tmp_path):
    django(app, "sqlite3", "sqlite shop.db", NAME=str(tmp_path / "shop.db"))


@pytest.mark.parametrize("first", ["", "sys.modules['psycopg'] = None"], ids=["psycopg", "psycopg2"])
def test_django_on_postgresql(app, postgresql, first):
    resource, host = "postgresql postgres", postgresql.address["host"]
    # Django sets the time zone with a SELECT, which counts as the SET that it is.
    with as_the_server_counts(app, postgresql, resource, spelled={"SELECT set_config": "SET"}):
        django(app, "postgresql", resource, first, NAME="postgres", USER="app", HOST=host)


@pytest.mark.parametrize(
    "first", ["", "import pymysql; pymysql.install_as_MySQLdb()"], ids=["MySQLdb", "pymysql"]
)
def test_django_on_mariadb(app, mariadb, first):
    with as_the_server_counts(app, mariadb, "mysql shop", spelled={"SET NAMES": ""}):  # part of connecting
        django(
            app, "mysql", "mysql shop", first, NAME="shop", USER="app", HOST=mariadb.address["unix_socket"]
        )


def test_a_release_that_we_do_not_understand_costs_one_warning(app, postgresql, caplog):
    class Changed(psycopg2.extensions.connection):
        info = None

    with closing(psycopg2.connect(**postgresql.address, dbname="postgres", connection_factory=Changed)) as db:
        for number in range(3):
            with db, db.cursor() as cursor:
                cursor.execute("SELECT %s", [number])
                assert cursor.fetchone() == (number,)

    assert caplog.messages == [
        "forkmeter: this release of psycopg2 is not as expected, so some of its statements are not counted"
    ]
    assert status.states["psycopg2"] == status.FAILED
    caplog.clear()


@pytest.mark.parametrize("order", ["theirs(); ours()", "ours(); theirs()"])
def test_another_tool_that_wraps_the_driver_keeps_its_wrappers(app, postgresql, order):
    """OpenTelemetry wraps these, and in this way."""
    result = run_python(f"""
        import forkmeter, psycopg, wrapt

        def note(wrapped, instance, arguments, named):
            print(wrapped.__name__)
            return wrapped(*arguments, **named)

        def theirs():
            for name in ("connect", "Connection.connect", "Cursor.execute"):
                wrapt.wrap_function_wrapper(psycopg, name, note)

        ours = forkmeter.meter_dependencies
        {order}
        class Own(psycopg.Connection): ...
        for connect, kind in ((psycopg.connect, psycopg.Connection), (Own.connect, Own)):
            with connect(**{postgresql.address}, dbname="postgres", autocommit=True) as connection:
                assert type(connection) is kind
                connection.execute("SELECT 1")
    """)

    assert (result.stdout.split(), result.stderr) == (["connect", "execute"] * 2, "")
    assert counted(app, "postgresql postgres") + counted(app, "postgresql (connect)") == {
        "SELECT": 2,
        "CONNECT": 2,
    }


def test_a_method_that_is_gone_costs_one_warning(caplog):
    for name in ("gone", "gone_too"):
        sql.Driver("sqlite3").replace(sqlite3.Cursor, name, lambda original: original)

    assert len(caplog.messages) == 1
    caplog.clear()


@pytest.mark.parametrize("name", ["host=db password=hunter2", "postgresql://app:hunter2@db/shop"])
def test_a_connection_string_in_place_of_a_name_is_left_out(name):
    assert sql.POSTGRESQL[name] == "postgresql"
