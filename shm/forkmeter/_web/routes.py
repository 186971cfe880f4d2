"""Find a request's route template in a Starlette or FastAPI app, before the app has routed it.

The public way, asking each route's `matches()` in turn, costs about a microsecond per route. Here all of a
router's patterns are alternatives of one regular expression, in the router's own order. The patterns and the
scope's keys are not documented, so only this module knows them.
"""

import re
import sys
import time
from collections.abc import Iterable, Iterator, MutableMapping
from types import FunctionType
from typing import Any, NamedTuple

from forkmeter._auto.patching import attempt
from forkmeter._web.exchange import FROM_WSGI, KEY, Onward
from forkmeter._web.inside import Layer, framework_of, hooks_for, look_inside
from forkmeter._web.names import Names

Scope = MutableMapping[str, Any]

IN_A_ROUTER = "router"  # the key under which a scope has the outermost router that it passed

_GROUP_NAME = re.compile(r"\(\?P<\w+>")
# Routes added to an included router do not show in the length of the outer one.
_LOOK_AGAIN_SECONDS = 5


def find_router(app: object) -> Any:
    """The Starlette app or router under any middleware, or `None`."""
    for _ in range(100):
        if app is None or framework_of(app) not in (None, "starlette"):
            break
        if isinstance(getattr(app, "routes", None), list):
            return app
        app = getattr(app, "app", None)
    return None


def guard_router(app: object) -> None:
    """For an app in which `find_router` has found one."""
    if "starlette.routing" in sys.modules:
        with attempt("Starlette"):
            hooks_for("starlette").guard(app)


def explicit_in(router: Any) -> list[object]:
    """Our middleware among that of an app or a router. An app builds its own only at its first request."""
    stack = getattr(router, "middleware_stack", None)
    built = look_inside(stack, around=[router, getattr(router, "router", None)]).explicit
    listed = (getattr(each.cls, "func", each.cls) for each in getattr(router, "user_middleware", ()))
    return built or [kind for kind in listed if isinstance(kind, type) and issubclass(kind, Layer)]


class _Mount(NamedTuple):
    template: str
    pattern: re.Pattern[str] | None  # its group `path` is what the inner app sees; a host has none
    inner: "Routes | Onward"


class Shortcut(NamedTuple):
    """What `usual_route` needs to do as `Routes.template` does for a plain route that has matched before."""

    routes: list[Any]
    length: int
    matchers: dict[object, tuple[object, object]]  # each choice's `match` and `targets`
    unusual_keys: tuple[str, ...] = (KEY, FROM_WSGI, IN_A_ROUTER)


class _Choice:
    """The first of some routes that matches a path."""

    def __init__(self, routes: Iterable[Any]) -> None:
        self.routes: dict[str | None, Any] = {}
        self.targets: dict[str | None, str | Onward | _Mount] = {}  # of those routes that have matched
        alternatives = []
        for route in routes:
            pattern = getattr(route, "path_regex", None)
            self.routes[name := f"r{len(self.routes)}"] = route
            text = _GROUP_NAME.sub("(?:", pattern.pattern.removeprefix("^")) if pattern else ""
            alternatives.append(f"{text}(?P<{name}>)")
        self.match = re.compile("|".join(alternatives) or "(?!)").match


def _is_http(route: Any) -> bool:
    if not hasattr(route, "path_regex"):
        return hasattr(route, "host_regex")
    return hasattr(route, "routes") or "methods" in dir(getattr(route, "original_route", route))


def _path_fields(dependant: Any) -> Iterator[Any]:
    """FastAPI converts an argument as the view or a dependency annotates it, and gives `None` for a bad one."""
    if dependant:
        yield from dependant.path_params
        for each in dependant.dependencies:
            yield from _path_fields(each)


def _frontends(router: Any) -> list[str]:
    """Where FastAPI's `frontend()` serves files, longest first. It tries them after all its routes."""
    groups: Iterable[Any] = getattr(getattr(router, "router", router), "_iter_low_priority_routes", tuple)()
    prefixes = {
        (getattr(group, "frontend_prefix", "").rstrip("/") + getattr(route, "path", "")).rstrip("/")
        for group in groups
        for route in getattr(getattr(group, "original_route", group), "routes", ())
    }
    return sorted(prefixes, key=len, reverse=True)


class Routes:
    leads_to_explicit = False  # a request passes the user's own forkmeter middleware to get here

    def __init__(self, router: Any, *, is_above_us: bool = False) -> None:
        self.router = router
        self._is_above_us = is_above_us  # then the middleware that it leads to is the one that asks
        self.names = Names(self.templates, getattr(router, "root_path", None))
        self._load()

    def templates(self) -> Iterator[str]:
        for route in self._routes:
            yield (path := getattr(route, "path", None) or "") + "/{path}" * hasattr(route, "routes")
            if hasattr(route, "routes") and (router := find_router(route.app)):
                yield from (path + each for each in Routes(router).templates())
        yield from (prefix + "/{path}" for prefix in self._frontends)

    def _load(self) -> None:
        routes = self.router.routes
        # FastAPI keeps an included router as one route, and has a function to flatten it.
        flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", list)
        self._routes = list(filter(_is_http, flatten(routes)))
        self._frontends = _frontends(self.router)
        self._hosts = [route for route in self._routes if hasattr(route, "host_regex")]
        self._methods = {method for route in self._routes for method in getattr(route, "methods", None) or ()}
        self._choices: dict[object, _Choice] = {}
        self._default: Routes | Onward | None = None
        self._loaded_at = time.monotonic()
        self.shortcut = Shortcut(routes, len(routes), {})

    def _choice(self, method: str | None, scope: Scope) -> _Choice:
        """Among the routes that take this method, or among all for `None`."""
        others = tuple(id(host) for host in self._hosts if not host.matches(scope)[0].value)
        method = method if method is None or method in self._methods else ""
        key = (method, others) if self._hosts else method
        if key not in self._choices:
            choice = self._choices[key] = _Choice(
                route
                for route in self._routes
                if id(route) not in others
                and (method is None or method in (getattr(route, "methods", None) or [method]))
            )
            self.shortcut.matchers[key] = choice.match, choice.targets
        return self._choices[key]

    def _target(self, route: Any) -> str | Onward | _Mount:
        if hasattr(route, "routes"):
            prefix = getattr(route, "path", None) or ""
            return _Mount(prefix, getattr(route, "path_regex", None), self._inner(route.app, "/{path}"))
        app = getattr(route, "app", None)
        if app is None or isinstance(app, FunctionType):  # a view, with no middleware of its own
            return str(route.path)
        return Onward(str(route.path), True) if self._has_adapter(app) else str(route.path)

    def _inner(self, app: object, otherwise: str | None) -> "Routes | Onward":
        if (router := find_router(app)) is None:
            return Onward(otherwise, self._has_adapter(app))
        routes = Routes(router, is_above_us=self._is_above_us)
        guard_router(app)
        if not self._is_above_us and (look_inside(app, around=[router]).explicit or explicit_in(router)):
            routes.leads_to_explicit = True
        return routes

    def _has_adapter(self, app: object) -> bool:
        inside = look_inside(app, around=[self.router])
        return inside.has_framework if self._is_above_us else inside.has_adapter

    def _frontend(self, path: str, scope: Scope) -> str | None:
        """A redirect that adds or drops a slash comes before it."""
        for prefix in self._frontends:
            if path == prefix or path.startswith(prefix + "/"):
                other = path.rstrip("/") if path.endswith("/") else path + "/"
                redirects = getattr(getattr(self.router, "router", self.router), "redirect_slashes", False)
                is_redirected = redirects and path != "/" and self._choice(None, scope).match(other)
                return None if is_redirected else prefix + "/{path}"
        return None

    def _unmatched(self, path: str, scope: Scope) -> str | Onward | None:
        """A router hands what it has no route for to its `default`, which may be another app."""
        if self._default is None:
            default = getattr(getattr(self.router, "router", self.router), "default", None)
            is_own = default is None or getattr(default, "__name__", "") == "not_found"
            self._default = Onward(None, False) if is_own else self._inner(default, None)
        if isinstance(self._default, Routes):
            return self._default.template(path, scope)
        return self._default if self._default.waits else None

    def arguments(self, path: str, scope: Scope) -> dict[str, object]:
        self.template(path, scope)  # which finds the route's target
        choice = self._choice(scope["method"], scope)
        if not (match := choice.match(path)):
            return self._default.arguments(path, scope) if isinstance(self._default, Routes) else {}
        route, target = choice.routes[match.lastgroup], choice.targets.get(match.lastgroup)
        texts = route.path_regex.match(path).groupdict() if hasattr(route, "path_regex") else {}
        found = {name: route.param_convertors[name].convert(text) for name, text in texts.items()}
        if isinstance(target, _Mount) and isinstance(target.inner, Routes):
            found |= target.inner.arguments("/" + found.pop("path") if target.pattern else path, scope)
        for field in _path_fields(getattr(route, "dependant", None)):
            if field.alias in found:
                found[field.alias] = field.validate(found[field.alias], {}, loc=())[0]
        return found

    def template(self, path: str, scope: Scope) -> str | Onward | None:
        if len(self.shortcut.routes) != self.shortcut.length:
            self._load()
        choice = self._choices.get(scope["method"]) or self._choice(scope["method"], scope)
        if not (match := choice.match(path)):
            if time.monotonic() > self._loaded_at + _LOOK_AGAIN_SECONDS:
                self._load()
            choice = self._choice(None, scope)  # a known route with the wrong method is still that route
            if not (match := choice.match(path)):
                return self._frontend(path, scope) or self._unmatched(path, scope)
        try:
            target = choice.targets[match.lastgroup]
        except KeyError:
            target = choice.targets[match.lastgroup] = self._target(choice.routes[match.lastgroup])
        if type(target) is str or not isinstance(target, _Mount):
            return target
        template, pattern, inner = target
        rest = "/" + mounted["path"] if pattern and (mounted := pattern.match(path)) else path
        found = inner.template(rest, scope) if isinstance(inner, Routes) else inner
        if isinstance(inner, Routes) and inner.leads_to_explicit:  # which routes the rest again
            found = Onward(found.route if isinstance(found, Onward) else found, True)
        if not isinstance(found, Onward):
            return found and template + found
        prefix = path[: len(path) - len(rest)] + found.prefix
        return Onward(found.route and template + found.route, found.waits, prefix, template + found.template)
