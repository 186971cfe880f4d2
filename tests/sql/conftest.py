from importlib.util import find_spec

import pytest

from tests.support import databases, drivers
from tests.support.tools import unavailable

DRIVERS = ("aiosqlite", "asyncpg", "mysqlclient", "psycopg", "psycopg2", "pymysql", "sqlite3")


@pytest.fixture(scope="session")
def postgresql():
    with databases.postgresql() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    if not find_spec("MySQLdb"):
        unavailable("mysqlclient is not installed; `make test-all` builds it where MariaDB's headers are")
    with databases.mariadb() as server:
        yield server


@pytest.fixture(autouse=True)
def _metered(caplog):
    with drivers.metered(caplog, *DRIVERS):
        yield
