"""psycopg 3, sync and async. Cursors count the app's statements, and `_exec_command` the driver's own."""

import sys
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from types import ModuleType
from typing import Any

from forkmeter import _native
from forkmeter._auto.sql import POSTGRESQL, TIDYING, Driver, Method, Names

_driver = Driver("psycopg")


def _outline(query: Any) -> Any:
    """The fixed parts of a composed query or a template string. Rendering its values twice could change them."""
    if isinstance(query, str | bytes):
        return query
    sql = sys.modules["psycopg.sql"]
    if isinstance(query, sql.SQL):
        return query.as_string(None)
    if isinstance(query, sql.Composed):
        return "".join(map(_outline, query))
    return " ? ".join(getattr(query, "strings", ("", "")))


def _names(connection: Any, verb: str | None) -> Names:
    return None if connection.closed else (POSTGRESQL[connection.pgconn.db], verb)


def _statement(cursor: Any, query: Any) -> Names:
    verb = _native.sql_verb(query if type(query) is str else _outline(query), _native.POSTGRESQL)
    return _names(cursor.connection, verb)


def _declaration(cursor: Any, _: Any) -> Names:
    return _names(cursor.connection, "DECLARE")


def _command(connection: Any, command: Any) -> Names:
    verb = _native.sql_verb(_outline(command), _native.POSTGRESQL)
    if verb == "BEGIN" and not connection._num_transactions:
        # It is sent on the way to a statement, which has its time.
        _driver.end(_driver.begin(_names, connection, verb))
        return None
    return _names(connection, verb) if verb in TIDYING else None


def _commanding(original: Method) -> Method:
    def _exec_command(connection: Any, /, *arguments: Any, **named: Any) -> Generator[Any, Any, Any]:
        with _driver.ending(_driver.begin(_command, connection, arguments[0] if arguments else None)):
            return (yield from original(connection, *arguments, **named))

    return _exec_command


def _streaming(original: Method) -> Method:
    def stream(cursor: Any, /, *arguments: Any, **named: Any) -> Iterator[Any]:
        with _driver.ending(
            _driver.begin(_statement, cursor, arguments[0] if arguments else named.get("query"))
        ):
            yield from original(cursor, *arguments, **named)

    return stream


def _streaming_async(original: Method) -> Method:
    async def stream(cursor: Any, /, *arguments: Any, **named: Any) -> AsyncIterator[Any]:
        query = arguments[0] if arguments else named.get("query")
        with _driver.ending(await _driver.begin_async(_statement, cursor, query)):
            async with aclosing(original(cursor, *arguments, **named)) as rows:
                async for row in rows:
                    yield row

    return stream


def _copy(cursor: Any, _: Any) -> Names:
    return _names(cursor.connection, "COPY")


def _copying(original: Method) -> Method:
    @contextmanager
    def copy(cursor: Any, /, *arguments: Any, **named: Any) -> Iterator[Any]:
        with (
            _driver.ending(_driver.begin(_copy, cursor, None)),
            original(cursor, *arguments, **named) as copy,
        ):
            yield copy

    return copy


def _copying_async(original: Method) -> Method:
    @asynccontextmanager
    async def copy(cursor: Any, /, *arguments: Any, **named: Any) -> AsyncIterator[Any]:
        with _driver.ending(await _driver.begin_async(_copy, cursor, None)):
            async with original(cursor, *arguments, **named) as copy:
                yield copy

    return copy


def meter(module: ModuleType) -> None:
    replace = _driver.replace
    for cursor, named_cursor, counting, streaming, copying in (
        (module.Cursor, module.ServerCursor, _driver.counting, _streaming, _copying),
        (
            module.AsyncCursor,
            module.AsyncServerCursor,
            _driver.counting_async,
            _streaming_async,
            _copying_async,
        ),
    ):
        replace(cursor, "execute", counting(_statement, "query"))
        replace(cursor, "executemany", counting(_statement, "query"))
        replace(cursor, "stream", streaming)
        replace(cursor, "copy", copying)
        replace(named_cursor, "execute", counting(_declaration))
    replace(module.BaseConnection, "_exec_command", _commanding)
    replace(module.AsyncConnection, "connect", _driver.connecting_async(POSTGRESQL))
    for home in (module.Connection, module):  # the second's was bound before the first's was replaced
        replace(home, "connect", _driver.connecting(POSTGRESQL))
