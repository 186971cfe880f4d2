"""aiosqlite runs sqlite3 in a thread, which counts the statements. It only has to learn whose they are."""

from types import ModuleType
from typing import Any

from forkmeter import _native
from forkmeter._auto.sql import Driver, Method


def _carrying(original: Method) -> Method:
    async def _execute(connection: Any, function: Method, /, *arguments: Any, **named: Any) -> Any:
        place = _native.here()

        def in_place(*arguments: Any, **named: Any) -> Any:
            with place:
                return function(*arguments, **named)

        return await original(connection, in_place, *arguments, **named)

    return _execute


def meter(module: ModuleType) -> None:
    Driver("aiosqlite").replace(module.Connection, "_execute", _carrying)
