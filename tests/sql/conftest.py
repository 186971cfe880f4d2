import pytest

from tests.support import databases, drivers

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
def _metered(caplog):
    with drivers.metered(caplog, *DRIVERS):
        yield
