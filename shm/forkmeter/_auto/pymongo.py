"""PyMongo, plain and awaited: each operation is a call, from looking for a server to the last retry.

Its command listeners cannot refuse a command, and hear nothing while the server is down. So its public methods
are replaced, and the private one through which cursors fetch.
"""

import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from inspect import iscoroutinefunction, unwrap
from types import ModuleType
from typing import Any

from forkmeter._auto import crowds
from forkmeter._auto.patching import replace
from forkmeter._calls.waiting import begin_async
from forkmeter._log import warn_once
from forkmeter._native import Entry, entry, is_in_context
from forkmeter._web.conventions import OTHER_METHOD

_Method = Callable[..., Any]
_Names = tuple[str, str] | None  # a resource and a verb, or nothing to count
_Naming = Callable[[Any, tuple[Any, ...], dict[str, Any]], _Names]

# By module and class, each command with the methods that send it. The other methods go through these.
_COMMANDS = {
    ("collection", "Collection"): {
        "aggregate": "aggregate aggregate_raw_batches count_documents list_search_indexes watch",
        "bulkWrite": "bulk_write",
        "count": "estimated_document_count",
        "createIndexes": "create_index create_indexes",
        "createSearchIndexes": "create_search_index create_search_indexes",
        "delete": "delete_many delete_one",
        "distinct": "distinct",
        "dropIndexes": "drop_index drop_indexes",
        "dropSearchIndex": "drop_search_index",
        "findAndModify": "find_one_and_delete find_one_and_replace find_one_and_update",
        "insert": "insert_many insert_one",
        "listIndexes": "index_information list_indexes",
        "renameCollection": "rename",
        "update": "replace_one update_many update_one",
        "updateSearchIndex": "update_search_index",
    },
    ("database", "Database"): {
        "aggregate": "aggregate watch",
        "create": "create_collection",
        "drop": "drop_collection",
        "listCollections": "list_collection_names list_collections",
    },
    ("mongo_client", "MongoClient"): {
        "aggregate": "watch",
        "bulkWrite": "bulk_write",
        "dropDatabase": "drop_database",
        "listDatabases": "list_database_names list_databases",
    },
    ("client_session", "ClientSession"): {"commitTransaction": "commit_transaction"},
}
_MORE = "buildInfo collMod collStats dbStats explain find getMore hello isMaster ping serverStatus validate"
_VERBS = {verb.lower(): verb for verbs in (*_COMMANDS.values(), _MORE.split()) for verb in verbs}
_AWAITS_DATA = 32  # a cursor's flag in the wire protocol

# The object whose method is being counted, since one may call another. Or a change stream that is being read.
_busy: ContextVar[object] = ContextVar("forkmeter_pymongo", default=None)
_WATCHING = object()


def _resource(database: str) -> str:
    return crowds.resource("mongodb", database)


def _fixed(kind: str, verb: str, owner: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> _Names:
    database = owner.database if kind == "Collection" else owner if kind == "Database" else None
    if verb == "dropDatabase":
        database = arguments[0] if arguments else options.get("name_or_database", "admin")
    return _resource("admin" if database is None else getattr(database, "name", database)), verb


def _command(database: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> _Names:
    if _busy.get() is database.client:
        return None
    command = arguments[0] if arguments else options.get("command")
    verb = next(iter(command), "") if isinstance(command, Mapping) else command
    return _resource(database.name), _VERBS.get(str(verb).lower(), OTHER_METHOD)


def _fetch(cursor: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> _Names:
    """Waiting is not slowness, so it has a resource of its own. Outside any call it is a consumer at rest."""
    operation = arguments[0]
    verb = _VERBS.get(operation.name.lower(), OTHER_METHOD)
    if verb == "find" and "$explain" in operation.spec:
        verb = "explain"
    if verb == "getMore" and (_busy.get() is _WATCHING or getattr(cursor, "_query_flags", 0) & _AWAITS_DATA):
        return (f"{_resource(operation.db)} (waiting)", verb) if is_in_context() else None
    return _resource(operation.db), verb


def _ask(naming: _Naming, owner: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> _Names:
    try:
        return None if _busy.get() is owner else naming(owner, arguments, options)
    except Exception:
        warn_once("some calls of PyMongo are not metered: they are not understood", with_traceback=True)
        return None


class _Busy:
    def __init__(self, owner: object, call: Entry | None = None) -> None:
        self._owner, self._call = owner, call

    def __enter__(self) -> None:
        self._outer = _busy.get()
        _busy.set(self._owner)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        _busy.set(self._outer)
        if self._call and error is not None:
            code = getattr(error, "code", None)  # the server's
            self._call._exit_with(error, code if type(code) is int else type(error).__name__)
        elif self._call:
            self._call.exit()


def _metering(naming: _Naming, original: _Method) -> _Method:
    def now(owner: Any, /, *arguments: Any, **options: Any) -> Any:
        names = _ask(naming, owner, arguments, options)
        with _Busy(owner, entry(names[0], request_code=names[1]) if names else None):
            return original(owner, *arguments, **options)

    async def later(owner: Any, /, *arguments: Any, **options: Any) -> Any:
        names = _ask(naming, owner, arguments, options)
        with _Busy(owner, await begin_async(names[0], request_code=names[1]) if names else None):
            return await original(owner, *arguments, **options)

    return later if iscoroutinefunction(unwrap(original)) else now


def _watching(original: _Method) -> _Method:
    def now(stream: Any) -> Any:
        with _Busy(_WATCHING):
            return original(stream)

    async def later(stream: Any) -> Any:
        with _Busy(_WATCHING):
            return await original(stream)

    return later if iscoroutinefunction(unwrap(original)) else now


def _meter_classes(package: str, prefix: str) -> None:
    def kind(module: str, name: str) -> Any:
        return getattr(sys.modules[f"{package}.{module}"], prefix + name)

    replace(kind("cursor", "Cursor"), "_send_message", partial(_metering, _fetch))
    replace(kind("command_cursor", "CommandCursor"), "_send_message", partial(_metering, _fetch))
    replace(kind("change_stream", "ChangeStream"), "try_next", _watching)
    for name in ("command", "cursor_command"):
        replace(kind("database", "Database"), name, partial(_metering, _command))
    for (module, owner), commands in _COMMANDS.items():
        for verb, methods in commands.items():
            for method in methods.split():
                replace(kind(module, owner), method, partial(_metering, partial(_fixed, owner, verb)))


def meter(module: ModuleType) -> None:
    if module.version_tuple < (4, 9):
        raise RuntimeError("metering PyMongo takes release 4.9 or later")
    _meter_classes("pymongo.synchronous", "")
    _meter_classes("pymongo.asynchronous", "Async")
