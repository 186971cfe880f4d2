"""asyncpg, at its public methods, none of which calls another. A pool and a transaction call them."""

from types import ModuleType
from typing import Any

from forkmeter import _native
from forkmeter._auto.sql import POSTGRESQL, Describe, Driver, Names

_FETCHING = ("fetch", "fetchrow", "fetchval", "executemany")

_driver = Driver("asyncpg")


def _names(connection: Any, verb: str | None) -> Names:
    return None if connection.is_closed() else (POSTGRESQL[connection._params.database], verb)


def _statement(connection: Any, query: Any) -> Names:
    return _names(connection, _native.sql_verb(query, _native.POSTGRESQL))


def _prepared(statement: Any, _: Any) -> Names:
    """Or a cursor, whose first step runs its query."""
    return _statement(statement._connection, statement._query)


def _moving(verb: str) -> Describe:
    return lambda cursor, _: _names(cursor._connection, verb)


def meter(module: ModuleType) -> None:
    replace, counting = _driver.replace, _driver.counting_async
    connection, prepared, cursor = module.Connection, module.prepared_stmt.PreparedStatement, module.cursor
    for name in (*_FETCHING, *["fetchmany"] * hasattr(connection, "fetchmany")):  # which came in 0.30
        replace(connection, name, counting(_statement, "command" if name == "executemany" else "query"))
        replace(prepared, name, counting(_prepared))
    replace(connection, "execute", counting(_statement, "query"))
    for name in ("copy_from_query", "copy_from_table", "copy_records_to_table", "copy_to_table"):
        replace(connection, name, counting(lambda connection, _: _names(connection, "COPY")))
    replace(cursor.BaseCursor, "_bind", counting(_prepared))
    replace(cursor.BaseCursor, "_bind_exec", counting(_prepared))
    replace(cursor.BaseCursor, "_exec", counting(_moving("FETCH")))
    replace(cursor.Cursor, "forward", counting(_moving("MOVE")))
    for home in (module, module.connection):  # a pool takes the second's
        replace(home, "connect", _driver.connecting_async(POSTGRESQL))
