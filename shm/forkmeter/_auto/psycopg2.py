"""psycopg2. Its extras and every `cursor_factory` end in these methods, and `with connection` calls them by name."""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import repeat, takewhile
from operator import is_not
from types import ModuleType
from typing import Any

from forkmeter import _native
from forkmeter._auto.sql import POSTGRESQL, Driver, Maker, Method, Names

_READY = 1  # the connection's `status` outside a transaction

_driver = Driver("psycopg2")


def _outline(query: Any) -> Any:
    """The fixed parts of a composed query. Rendering its values twice could change them."""
    if isinstance(query, str | bytes) or not (sql := sys.modules.get("psycopg2.sql")):
        return query
    if isinstance(query, sql.Composed):
        return "".join(map(_outline, query))
    return query.string if isinstance(query, sql.SQL) else " ? "


def _names(connection: Any, verb: str | None) -> Names:
    return None if connection.closed else (POSTGRESQL[connection.info.dbname], verb)


def _statement(cursor: Any, query: Any) -> Names:
    if cursor.name is not None:
        return _names(cursor.connection, "DECLARE")
    verb = _native.sql_verb(query if type(query) is str else _outline(query), _native.POSTGRESQL)
    return _names(cursor.connection, verb)


def _noting_begin(original: Method) -> Method:
    """Count the BEGIN that psycopg2 sends on the way to a statement, which has its time."""

    def method(cursor: Any, /, *arguments: Any, **named: Any) -> Any:
        connection = getattr(cursor, "connection", None)
        was_ready = getattr(connection, "status", None) == _READY
        try:
            return original(cursor, *arguments, **named)
        finally:
            if was_ready and connection.status != _READY:  # type: ignore[union-attr]
                _driver.end(_driver.begin(_names, connection, "BEGIN"))

    return method


def _running(verb: str | None) -> Maker:
    describe = (lambda cursor, _: _names(cursor.connection, verb)) if verb else _statement
    return lambda original: _noting_begin(_driver.counting(describe, "query")(original))


def _if_named(verb: str) -> Maker:
    def make(original: Method) -> Method:
        counted = _driver.counting(lambda cursor, _: _names(cursor.connection, verb))(original)

        def method(cursor: Any, /, *arguments: Any, **named: Any) -> Any:
            return (original if cursor.name is None else counted)(cursor, *arguments, **named)

        return method

    return make


def _next_page(cursor: Any, _: Any) -> Names:
    return _names(cursor.connection, "FETCH") if cursor.rownumber >= cursor.rowcount else None


def _iterating(kind: Any, original: Method) -> Method:
    """A named cursor fetches a page whenever it runs out. Wrapping `__next__` would slow every other cursor."""
    next_row, end = kind.__next__, object()

    @_driver.counting(_next_page)
    def step(cursor: Any) -> Any:
        try:
            return next_row(cursor)
        except StopIteration:  # the last page is empty, which is no failure
            return end

    def __iter__(cursor: Any) -> Iterator[Any]:
        rows: Iterator[Any] = original(cursor)
        return rows if cursor.name is None else takewhile(partial(is_not, end), map(step, repeat(cursor)))

    return __iter__


def _closing(cursor: Any, _: Any) -> Names:
    is_declared = cursor.name is not None and not cursor.closed and cursor.query is not None
    is_alive = is_declared and (cursor.withhold or cursor.connection.status != _READY)
    return _names(cursor.connection, "CLOSE") if is_alive else None


def _ending(verb: str) -> Maker:
    return _driver.counting(
        lambda connection, _: _names(connection, verb) if connection.status != _READY else None
    )


def meter(module: ModuleType) -> None:
    replace, cursor, connection = _driver.replace, module.extensions.cursor, module.extensions.connection
    replace(cursor, "execute", _running(None))
    replace(cursor, "executemany", _running(None))
    replace(cursor, "callproc", _running("SELECT"))
    for name in ("copy_expert", "copy_from", "copy_to"):
        replace(cursor, name, _running("COPY"))
    for name in ("fetchone", "fetchmany", "fetchall"):
        replace(cursor, name, _if_named("FETCH"))
    replace(cursor, "scroll", _if_named("MOVE"))
    replace(cursor, "__iter__", partial(_iterating, cursor))
    replace(cursor, "close", _driver.counting(_closing))
    replace(connection, "__init__", _driver.connecting(POSTGRESQL))
    replace(connection, "commit", _ending("COMMIT"))
    replace(connection, "rollback", _ending("ROLLBACK"))
