"""Find the frameworks and the adapters that lie under a middleware, and give each framework its adapter.

Neither WSGI nor ASGI lets one ask a middleware what it wraps. So this follows attributes with the usual names, and the
variables that a function uses. It reads them from their dictionaries, which wakes no lazy object or proxy.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from forkmeter import _switch
from forkmeter._log import warn_once

# From an app's class to its module in _auto/. There, `attach(app)` makes sure that the app has an adapter, and returns
# those of its adapters that the user set up.
_FRAMEWORKS = {
    "connexion.apps.abstract.AbstractApp": "connexion",
    "connexion.middleware.main.ConnexionMiddleware": "connexion",
    "django.core.handlers.base.BaseHandler": "django",
    "falcon.app.App": "falcon",
    "flask.app.Flask": "flask",
    "litestar.app.Litestar": "litestar",
    "quart.app.Quart": "quart",
    "starlette.applications.Starlette": "starlette",
}
# The first release had adapters for these, and counted an app without one under a single name, such as `wsgi`. Rules
# and dashboards have that name. So such an app is left alone unless `is_metered(app)`, or its framework is `hooked`.
# It only gets `guard(app)`, which keeps it from answering a refusal with 500.
_NAMED_AS_A_WHOLE = ("django", "flask", "starlette")
hooked: set[str] = set()

_LINKS = ("app", "wsgi", "asgi", "mounts", "wrapped", "inner")  # parts of attributes' names
_MOST_OBJECTS = 500


class Layer:
    """Our WSGI or ASGI middleware."""

    app: Callable[..., Any]
    _is_automatic = False


class Inside:
    def __init__(self, has_framework: bool, explicit: list[object], is_guarded: bool = False) -> None:
        self.has_framework = has_framework
        self.is_guarded = is_guarded  # an app with no adapter, which yet gives refusals their default answer
        self.explicit = explicit  # the adapters that the user set up, outermost first
        self.has_adapter = has_framework or bool(explicit)


@lru_cache(maxsize=256)
def _framework_of(kind: type) -> str | None:
    names = (f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__)
    return next((_FRAMEWORKS[name] for name in names if name in _FRAMEWORKS), None)


def framework_of(app: object) -> str | None:
    kind: type = type(app)
    return _framework_of(kind)


def hooks_for(framework: str) -> ModuleType:
    return import_module(f"forkmeter._auto.{framework}")


def look_inside(app: object, *, around: Iterable[object] = (), meters_all: bool = False) -> Inside:
    """What a request to `app` may reach, leaving out the apps that are known to be `around` it.

    `meters_all` is for what lies in a framework that the first release did not know.
    """
    has_framework, is_guarded, explicit = False, False, list[object]()
    seen = set(map(id, around))
    queue = [app] if _switch.ENABLED and id(app) not in seen else []
    seen.add(id(app))
    for each in queue:
        try:
            if framework := framework_of(each):
                if framework == "starlette" and id(vars(each).get("router")) in seen:
                    continue
                hooks, is_new = hooks_for(framework), framework not in _NAMED_AS_A_WHOLE
                if is_new or meters_all or framework in hooked or hooks.is_metered(each):
                    explicit += hooks.attach(each)
                    has_framework = True
                else:
                    hooks.guard(each)
                    is_guarded = True
                continue
            if issubclass(type(each), Layer) and not each._is_automatic:  # type: ignore[attr-defined]
                explicit.append(each)
            for linked in _links(each):
                if callable(linked) and id(linked) not in seen and len(queue) < _MOST_OBJECTS:
                    seen.add(id(linked))
                    queue.append(linked)
        except Exception:
            warn_once(f"cannot find the routes of a {type(each).__qualname__}", with_traceback=True)
    return Inside(has_framework, explicit, is_guarded)


def _links(app: Any) -> Iterator[object]:
    for value in _values(app):
        if type(value) is dict:  # a dispatcher's table
            yield from list(value.values())
        elif not issubclass(type(value), type):
            yield value


def _values(app: Any) -> Iterator[object]:
    kind = type(app)
    if kind is MethodType:
        yield app.__self__
    elif kind is partial:
        yield from (app.func, *app.args, *app.keywords.values())
    elif kind is FunctionType:
        for cell in app.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents
        used = map(app.__globals__.get, app.__code__.co_names)
        yield from (value for value in used if type(value) is not FunctionType)
    elif issubclass(kind, Layer):
        yield app.app
    else:
        yield from (value for name, value in _attributes(app) if any(link in name for link in _LINKS))


def _attributes(app: object) -> Iterator[tuple[str, object]]:
    with suppress(AttributeError):
        yield from list(object.__getattribute__(app, "__dict__").items())
    for base in type(app).__mro__:
        for name, slot in vars(base).items():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):
                    yield name, slot.__get__(app)
