"""PyMySQL. Every cursor ends in its connection's `query`."""

from types import ModuleType
from typing import Any

from forkmeter import _native
from forkmeter._auto.sql import MYSQL, Describe, Driver, Names, mysql_number

_driver = Driver("pymysql", mysql_number)


def _names(connection: Any, verb: str | None) -> Names:
    return (MYSQL[connection.db], verb) if connection.open else None


def _statement(connection: Any, text: Any) -> Names:
    return _names(connection, _native.sql_verb(text, _native.MYSQL))


def _always(verb: str) -> Describe:
    return lambda connection, _: _names(connection, verb)


def _autocommit(connection: Any, wanted: Any) -> Names:
    return (
        _names(connection, "SET") if connection.open and bool(wanted) != connection.get_autocommit() else None
    )


def _unbuffered(result: Any, _: Any) -> Names:
    return _names(result.connection, "FETCH") if result.connection else None


def meter(module: ModuleType) -> None:
    _driver.replace(module.Connection, "connect", _driver.connecting(MYSQL))
    _driver.replace(module.Connection, "query", _driver.counting(_statement, "sql"))
    _driver.replace(module.Connection, "autocommit", _driver.counting(_autocommit, "value"))
    for name in ("begin", "commit", "rollback"):
        _driver.replace(module.Connection, name, _driver.counting(_always(name.upper())))
    _driver.replace(module.MySQLResult, "_read_rowdata_packet_unbuffered", _driver.fetching(_unbuffered))
