"""sqlite3. Its own classes get methods from `sql/sqlite.c`, so every factory is covered."""

import os
from contextlib import closing
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from forkmeter import _native
from forkmeter._auto.sql import SQLITE, Driver, Maker, Method

_RUNNING = ("execute", "executemany", "executescript")
_ENDING = {"commit": "commit", "rollback": "rollback", "__exit__": "exit"}

_driver = Driver("sqlite3")


def _name_of(database: Any) -> str:
    path = os.fsdecode(database)
    if path.startswith("file:"):
        path = unquote(path[5:].partition("?")[0].partition("#")[0])
    return os.path.basename(path)


def _name(kind: type, connection: Any, /, database: Any = "", *_: Any, **__: Any) -> None:
    try:
        is_ours = hasattr(type(connection), "_forkmeter_unmetered")  # as the collector's are
        _native.name_connection(kind, connection, None if is_ours else SQLITE[_name_of(database)])
    except Exception:
        _driver.puzzled()


def _method(kind: str, helper: Method = _native.entry) -> Maker:
    return partial(_native.sqlite_method, kind, helper)


def _goes_through_a_cursor(module: ModuleType, name: str) -> bool:
    """Whether the connection's shortcut calls the cursor's method, which differs by method and release of Python."""
    original, seen = getattr(module.Cursor, name), []

    def noting(cursor: Any, /, *arguments: Any) -> Any:
        seen.append(cursor.connection)
        return original(cursor, *arguments)

    with closing(module.Connection(":memory:")) as trial:
        _native.set_on_type(module.Cursor, name, noting)
        try:
            getattr(trial, name)("", *[()] * (name == "executemany"))
        except module.ProgrammingError:  # executemany wants a statement that writes
            pass
        finally:
            _native.set_on_type(module.Cursor, name, original)
    return trial in seen


def meter(module: ModuleType) -> None:
    if "__init__" in getattr(module.Connection, "_forkmeter_replaced", ()):
        return
    shortcuts = [name for name in _RUNNING if not _goes_through_a_cursor(module, name)]
    _driver.replace(module.Connection, "__init__", _method("init", partial(_name, module.Connection)))
    for name in _RUNNING:
        _driver.replace(module.Cursor, name, _method("cursor"))
    for name, kind in (dict.fromkeys(shortcuts, "shortcut") | _ENDING).items():
        _driver.replace(module.Connection, name, _method(kind))
    for name in ("fetchone", "fetchmany", "fetchall"):
        _driver.replace(module.Cursor, name, _method("fetch"))
    _driver.replace(module.Cursor, "__next__", _native.sqlite_next)
