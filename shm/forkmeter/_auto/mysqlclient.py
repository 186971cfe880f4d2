"""mysqlclient. A connection's `query` returns before the rows have come, so a cursor counts its own statements."""

from types import ModuleType
from typing import Any

from forkmeter import _native
from forkmeter._auto import pymysql
from forkmeter._auto.sql import MYSQL, Describe, Driver, Method, Names, mysql_number

_driver = Driver("mysqlclient", mysql_number)
_RESOURCE, _IN_CURSOR = "_forkmeter_resource", "_forkmeter_in_cursor"  # attributes of a connection


def _names(connection: Any, verb: str | None) -> Names:
    if connection is None or not connection.open or getattr(connection, _IN_CURSOR, False):
        return None
    return getattr(connection, _RESOURCE, None) or MYSQL[None], verb


def _statement(connection: Any, text: Any) -> Names:
    return _names(connection, _native.sql_verb(text, _native.MYSQL))


def _always(verb: str) -> Describe:
    return lambda connection, _: _names(connection, verb)


def _autocommit(connection: Any, wanted: Any) -> Names:
    return (
        _names(connection, "SET") if connection.open and bool(wanted) != connection.get_autocommit() else None
    )


def _naming(original: Method) -> Method:
    """Only some releases keep the database's name."""

    def __init__(connection: Any, /, *arguments: Any, **named: Any) -> None:
        name = named.get("database") or named.get("db") or (arguments[3] if len(arguments) > 3 else None)
        setattr(connection, _RESOURCE, MYSQL[name if isinstance(name, str) else None])
        original(connection, *arguments, **named)

    return _driver.connecting(MYSQL)(__init__)


def _querying(original: Method) -> Method:
    def _query(cursor: Any, /, *arguments: Any, **named: Any) -> Any:
        state = getattr(getattr(cursor, "connection", None), "__dict__", {})
        state[_IN_CURSOR] = True
        try:
            return original(cursor, *arguments, **named)
        finally:
            state[_IN_CURSOR] = False

    return _driver.counting(lambda cursor, text: _statement(cursor.connection, text), "q")(_query)


def meter(module: ModuleType) -> None:
    if not hasattr(module, "_mysql"):  # after pymysql.install_as_MySQLdb()
        pymysql.meter(module)
        return
    _driver.replace(module.Connection, "__init__", _naming)
    _driver.replace(module.Connection, "query", _driver.counting(_statement, "query"))
    _driver.replace(module.Connection, "autocommit", _driver.counting(_autocommit, "on"))
    for name in ("commit", "rollback"):
        _driver.replace(module.Connection, name, _driver.counting(_always(name.upper())))
    _driver.replace(module.cursors.BaseCursor, "_query", _querying)
    reading = _driver.fetching(lambda cursor, _: _names(cursor.connection, "FETCH"))
    _driver.replace(module.cursors.BaseCursor, "_fetch_row", reading)
