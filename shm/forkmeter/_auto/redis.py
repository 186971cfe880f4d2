"""redis-py: each command and each pipeline is a call, from asking for a connection to the last retry.

The library's own hooks come after a command and cannot refuse one, so its methods are replaced.
Subscribers use none of those, and are not counted.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from inspect import iscoroutinefunction, unwrap
from types import ModuleType
from typing import Any

from forkmeter._auto import redis_commands
from forkmeter._auto.patching import replace
from forkmeter._auto.redis_commands import PLAIN
from forkmeter._calls.waiting import admitted
from forkmeter._errors import Blocked
from forkmeter._log import warn_once
from forkmeter._native import Entry, awaited_entry, entry, is_in_context

_Method = Callable[..., Any]
_Names = tuple[str, str] | None  # a resource and a verb, or nothing to count
_Naming = Callable[[Any, tuple[Any, ...]], _Names]

# How a script comes to be loaded, and how a transaction comes to be tried again.
_NO_FAILURES = ("NoScriptError", "WatchError")

_in_a_cluster_call: ContextVar[bool] = ContextVar("forkmeter_redis", default=False)


def _resource_of(client: Any) -> str:
    if type(client).__name__ == "ClusterPipeline":  # an awaited one leads to its client, by one of two names
        client = getattr(client, "cluster_client", getattr(client, "_client", client))
    if nodes := getattr(client, "nodes_manager", None):
        return str(getattr(client, "_forkmeter_resource", None) or nodes._forkmeter_resource)
    pool = client.connection_pool
    if resource := vars(pool).get("_forkmeter_resource"):
        return str(resource)
    options = pool.connection_kwargs
    server = getattr(pool, "service_name", None) or options.get("path")
    server = server or _address(options.get("host", "localhost"), options.get("port", 6379))
    resource = pool._forkmeter_resource = f"redis {server}/{options.get('db') or 0}"
    return resource


def _address(host: str, port: object) -> str:
    host = host.rpartition("@")[2]  # a URL that was given as the host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _names(client: Any, verb: str, waits: bool) -> _Names:
    """Waiting is not slowness, so it has a resource of its own. Outside any call it is a consumer at rest."""
    if not waits:
        return _resource_of(client), verb
    return (f"{_resource_of(client)} (waiting)", verb) if is_in_context() else None


def _command(client: Any, arguments: tuple[Any, ...]) -> _Names:
    return _names(client, *redis_commands.describe(arguments))


def _watched_command(pipeline: Any, arguments: tuple[Any, ...]) -> _Names:
    is_part_of_execute = pipeline.scripts and arguments[0] in ("SCRIPT EXISTS", "SCRIPT LOAD")
    return None if is_part_of_execute else _command(pipeline, arguments)


def _batch(pipeline: Any, arguments: tuple[Any, ...]) -> _Names:
    if not pipeline.command_stack and not pipeline.watching:
        return None
    asked = pipeline.is_transaction if hasattr(pipeline, "is_transaction") else pipeline.transaction
    commands = (command for command, _ in pipeline.command_stack)
    return _names(pipeline, *redis_commands.describe_batch(commands, asked or pipeline.explicit_transaction))


def _cluster_batch(pipeline: Any, arguments: tuple[Any, ...]) -> _Names:
    strategy = getattr(pipeline, "_execution_strategy", None)  # since redis-py 6
    if strategy is not None:
        queue = strategy._command_queue
    else:
        queue = pipeline.command_stack if hasattr(pipeline, "command_stack") else pipeline._command_stack
    is_transaction = type(strategy).__name__ == "TransactionStrategy"
    batch = redis_commands.describe_batch((command.args for command in queue), is_transaction)
    return _names(pipeline, *batch) if queue else None


def _ask(naming: _Naming, client: Any, arguments: tuple[Any, ...]) -> _Names:
    try:
        return naming(client, arguments)
    except Exception:
        warn_once("some Redis calls are not metered: their client is not understood", with_traceback=True)
        return None


def _end_by(call: Entry, error: BaseException) -> None:
    code = type(error).__name__
    if code in _NO_FAILURES:
        call.response_code = code
        call.exit()
    else:
        call._exit_with(error, code)


def _metering(naming: _Naming, original: _Method) -> _Method:
    """A refused pipeline is emptied and gives its connection back, as one that failed does."""
    is_command, is_batch = naming is _command, naming in (_batch, _cluster_batch)

    def now(client: Any, /, *arguments: Any, **options: Any) -> Any:
        try:
            names = is_command and (client.connection_pool._forkmeter_resource, PLAIN[arguments[0]])
        except (AttributeError, LookupError, TypeError):
            names = None
        if not (names and type(names[0]) is str) and not (names := _ask(naming, client, arguments)):
            return original(client, *arguments, **options)
        try:
            call = entry(names[0], request_code=names[1])
        except Blocked:
            if is_batch:
                client.reset()
            raise
        try:
            answer = original(client, *arguments, **options)
        except BaseException as error:
            _end_by(call, error)
            raise
        call.exit()
        return answer

    async def later(client: Any, /, *arguments: Any, **options: Any) -> Any:
        try:
            names = is_command and (client.connection_pool._forkmeter_resource, PLAIN[arguments[0]])
        except (AttributeError, LookupError, TypeError):
            names = None
        if not (names and type(names[0]) is str) and not (names := _ask(naming, client, arguments)):
            return await original(client, *arguments, **options)
        try:
            call = awaited_entry(names[0], request_code=names[1])
            if call._resume():
                await admitted(call)
        except Blocked:
            if is_batch:
                await client.__aexit__(None, None, None)
            raise
        try:
            answer = await original(client, *arguments, **options)
        except BaseException as error:
            _end_by(call, error)
            raise
        call.exit()
        return answer

    return later if iscoroutinefunction(unwrap(original)) else now


def _metering_outermost(naming: _Naming, original: _Method) -> _Method:
    """A cluster sends a command for several slots as a pipeline, and retries a pipeline as single commands."""

    def marking(client: Any, /, *arguments: Any, **options: Any) -> Any:
        _in_a_cluster_call.set(True)
        try:
            return original(client, *arguments, **options)
        finally:
            _in_a_cluster_call.set(False)

    async def marking_later(client: Any, /, *arguments: Any, **options: Any) -> Any:
        _in_a_cluster_call.set(True)
        try:
            return await original(client, *arguments, **options)
        finally:
            _in_a_cluster_call.set(False)

    is_awaited = iscoroutinefunction(unwrap(original))
    metered = _metering(naming, marking_later if is_awaited else marking)

    def now(client: Any, /, *arguments: Any, **options: Any) -> Any:
        return (original if _in_a_cluster_call.get() else metered)(client, *arguments, **options)

    async def later(client: Any, /, *arguments: Any, **options: Any) -> Any:
        return await now(client, *arguments, **options)

    return later if is_awaited else now


def _name_cluster(holder: Any, nodes: Iterable[Any]) -> None:
    """By the least of the nodes that the app gave, which the library soon replaces with those that it finds."""
    holder._forkmeter_resource = f"redis {min(_address(node.host, node.port) for node in nodes)}"


def _naming_before(original: _Method) -> _Method:
    """A plain client looks for nodes as it is made. Its pipelines share its manager of nodes."""

    def __init__(manager: Any, /, *arguments: Any, **options: Any) -> None:
        with suppress(Exception):  # its first call will warn
            _name_cluster(manager, arguments[0] if arguments else options["startup_nodes"])
        original(manager, *arguments, **options)

    return __init__


def _naming_after(original: _Method) -> _Method:
    """An awaited client looks for them later, and its manager takes no new attribute."""

    def __init__(client: Any, /, *arguments: Any, **options: Any) -> None:
        original(client, *arguments, **options)
        with suppress(Exception):
            _name_cluster(client, client.nodes_manager.startup_nodes.values())

    return __init__


def meter(module: ModuleType) -> None:
    if module.__name__.endswith(".cluster"):
        redis_commands.learn(module.RedisCluster)
        if module.__name__ == "redis.cluster":
            replace(module.NodesManager, "__init__", _naming_before)
        else:
            replace(module.RedisCluster, "__init__", _naming_after)
        replace(module.RedisCluster, "execute_command", partial(_metering_outermost, _command))
        replace(module.ClusterPipeline, "execute", partial(_metering_outermost, _cluster_batch))
    else:
        redis_commands.learn(module.Redis)
        replace(module.Redis, "execute_command", partial(_metering, _command))
        replace(module.Pipeline, "immediate_execute_command", partial(_metering, _watched_command))
        replace(module.Pipeline, "execute", partial(_metering, _batch))
