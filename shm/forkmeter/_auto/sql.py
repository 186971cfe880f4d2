"""What the SQL drivers share: how a statement is named, and the methods that count it.

Each driver is metered at the one layer that all its statements pass, so Django, SQLAlchemy and pools need nothing.
Its own classes get the methods, and so the app's objects keep their types.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, update_wrapper
from types import WrapperDescriptorType
from typing import Any

from forkmeter import _native
from forkmeter._auto import crowds, status
from forkmeter._calls.waiting import admitted, begin_async
from forkmeter._log import warn_once
from forkmeter._rules import planner

MOST_KEPT = (
    16  # databases whose resource a process remembers. For any other it asks the app's roster each time
)
TIDYING = _native.tidying_verbs()

Method = Callable[..., Any]
Maker = Callable[[Method], Method]
Names = tuple[str, str | None] | None  # a resource and a verb. Without both, nothing reaches the database
Describe = Callable[[Any, Any], Names]  # of a method's `self` and first argument


class Resources(dict[str | bytes | None, str]):
    """A system's resources, by the name of the database."""

    def __init__(self, system: str) -> None:
        self._system = system
        # Apart from the statements, whose count then is the server's, and whose breaker it would mislead.
        self.connecting = f"{system} (connect)"
        planner.exempt[system] = TIDYING

    def __missing__(self, database: str | bytes | None) -> str:
        name = database.decode(errors="replace") if isinstance(database, bytes) else database
        if not name or "=" in name or "://" in name:  # a connection string in its place may hold a password
            return self._system
        resource = crowds.resource(self._system, name)
        if len(self) < MOST_KEPT and resource != f"{self._system} {_native.OVERFLOW}":
            self[database] = resource
        return resource


POSTGRESQL, MYSQL, SQLITE = Resources("postgresql"), Resources("mysql"), Resources("sqlite")


def _sqlstate(error: BaseException) -> str | None:
    code = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
    return code if isinstance(code, str) else None


def mysql_number(error: BaseException) -> int | None:
    is_drivers = type(error).__module__.startswith(("pymysql", "MySQLdb"))
    return error.args[0] if is_drivers and error.args and type(error.args[0]) is int else None


def _call_on_class(method: Any, kind: type, /, *arguments: Any, **named: Any) -> Any:
    return method.__get__(None, kind)(*arguments, **named)


class Driver:
    def __init__(self, name: str, code_of: Callable[[BaseException], int | str | None] = _sqlstate) -> None:
        """`name` is the integration's. `code_of` gives the database's own code for a failure."""
        self._name, self._code_of = name, code_of

    def puzzled(self) -> None:
        status.note(self._name, status.FAILED)
        warn_once(
            f"this release of {self._name} is not as expected, so some of its statements are not counted",
            with_traceback=True,
        )

    def replace(self, owner: Any, name: str, make: Maker) -> None:
        """Put `make(original)` in a class or a module, once, even if another tool has wrapped ours since."""
        if name in (done := vars(owner).get("_forkmeter_replaced", ())):
            return
        try:
            original = getattr(owner, name)
        except AttributeError:
            self.puzzled()
            return
        stored: Any = vars(owner).get(name)
        is_of_class = isinstance(
            stored, classmethod
        )  # or another tool's proxy for one, which `__func__` skips
        ours = make(partial(_call_on_class, stored) if is_of_class else original)
        if not isinstance(ours, WrapperDescriptorType):  # which has its name already, and takes no other
            update_wrapper(ours, original.__func__ if is_of_class else original)
        put = _native.set_on_type if isinstance(owner, type) else setattr
        put(owner, name, classmethod(ours) if is_of_class else ours)
        put(owner, "_forkmeter_replaced", (*done, name))

    def _ask(self, describe: Describe, owner: Any, first: Any) -> Names:
        try:
            return describe(owner, first)
        except Exception:
            self.puzzled()
            return None

    def begin(
        self, describe: Describe, owner: Any, first: Any, entry: Callable[..., _native.Entry] = _native.entry
    ) -> _native.Entry | None:
        """The call is detached: nothing hangs under a statement, and that spares a change of context."""
        names = self._ask(describe, owner, first)
        return entry(names[0], request_code=names[1], detached=True) if names and names[1] else None

    async def begin_async(self, describe: Describe, owner: Any, first: Any) -> _native.Entry | None:
        call = self.begin(describe, owner, first, _native.awaited_entry)
        return call and await admitted(call)

    def end(self, call: _native.Entry | None, error: BaseException | None = None) -> None:
        if call and error is not None:
            call._exit_with(error, self._code_of(error))
        elif call:
            call.exit()

    @contextmanager
    def ending(self, call: _native.Entry | None) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.end(call, error)
            raise
        self.end(call)

    def connecting(self, resources: Resources) -> Maker:
        def make(original: Method) -> Method:
            def connect(*arguments: Any, **named: Any) -> Any:
                with self.ending(_native.entry(resources.connecting, request_code="CONNECT")):
                    return original(*arguments, **named)

            return connect

        return make

    def connecting_async(self, resources: Resources) -> Maker:
        def make(original: Method) -> Method:
            async def connect(*arguments: Any, **named: Any) -> Any:
                with self.ending(await begin_async(resources.connecting, request_code="CONNECT")):
                    return await original(*arguments, **named)

            return connect

        return make

    def fetching(self, describe: Describe) -> Maker:
        """For a method that reads rows from the server, after their statement has been counted."""

        def make(original: Method) -> Method:
            def method(cursor: Any, /, *arguments: Any, **named: Any) -> Any:
                names, began = self._ask(describe, cursor, None), _native.fetch_clock()
                try:
                    return original(cursor, *arguments, **named)
                finally:
                    if names:
                        _native.add_fetch(names[0], began)

            return method

        return make

    def counting(self, describe: Describe, keyword: str = "") -> Maker:
        """For a method that runs a statement. `keyword` is the name of its first argument."""
        begin, end = self.begin, self.end

        def make(original: Method) -> Method:
            def method(owner: Any, /, *arguments: Any, **named: Any) -> Any:
                call = begin(describe, owner, arguments[0] if arguments else named.get(keyword))
                try:
                    return original(owner, *arguments, **named)
                except BaseException as error:
                    end(call, error)
                    raise
                finally:
                    if call:
                        call.exit()

            return method

        return make

    def counting_async(self, describe: Describe, keyword: str = "") -> Maker:
        begin, end, entry = self.begin, self.end, _native.awaited_entry

        def make(original: Method) -> Method:
            async def method(owner: Any, /, *arguments: Any, **named: Any) -> Any:
                call = begin(describe, owner, arguments[0] if arguments else named.get(keyword), entry)
                if call and call._resume():
                    await admitted(call)
                try:
                    return await original(owner, *arguments, **named)
                except BaseException as error:
                    end(call, error)
                    raise
                finally:
                    if call:
                        call.exit()

            return method

        return make
