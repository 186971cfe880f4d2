"""Find a request's route template in a Starlette or FastAPI app, before the app has routed it.

The public way, asking each route's `matches()` in turn, costs about a microsecond per route. Here all of a
router's patterns are alternatives of one regular expression, in the router's own order. The patterns and the
scope's keys are not documented, so only this module knows them.
"""

import re
import sys
import time
from collections.abc import Iterable, MutableMapping
from typing import Any, NamedTuple

Scope = MutableMapping[str, Any]

IN_A_ROUTER = "router"  # the key under which a scope has the outermost router that it passed

_ANY_RESOURCE = "asgi"
_GROUP_NAME = re.compile(r"\(\?P<\w+>")
# Routes added to an included router do not show in the length of the outer one.
_LOOK_AGAIN_SECONDS = 5


def _find_router(app: object) -> Any:
    """The thing with routes, under any middleware, or `None`."""
    for _ in range(100):
        if app is None or isinstance(getattr(app, "routes", None), list):
            return app
        app = getattr(app, "app", None)
    return None


class Site:
    """An ASGI app, with whatever routers lie in and around it."""

    def __init__(self, app: object) -> None:
        self._router = _find_router(app)
        self._root: str = getattr(self._router, "root_path", "")  # FastAPI's own, if wrapped from outside
        self._routes: Routes | None = None
        # The routes again, once they have served a request of the usual kind: no mount above, no root path.
        self.rootless: Routes | None = None

    def route(self, scope: Scope) -> str | None:
        # Inside a mounted app, start again from the outermost router, so that the mount's path is a template too.
        router = scope.get(IN_A_ROUTER) or self._router or _find_router(scope.get("app"))
        if router is None:
            return _ANY_RESOURCE
        if self._routes is None or self._routes.router is not router:
            self._routes = Routes(router)
        root, path = self.split(scope)
        template = self._routes.template(path, scope)
        if router is self._router and not root:
            self.rootless = self._routes
        return template and root + template

    def split(self, scope: Scope) -> tuple[str, str]:
        """The app's root path, and the path below it."""
        root = scope.get("app_root_path", self._root or scope.get("root_path"))
        path = scope["path"]
        if root and (path == root or path.startswith(root + "/")):
            return root, path[len(root) :]
        return root or "", path


class _Mount(NamedTuple):
    template: str
    pattern: re.Pattern[str] | None  # its group `path` is what the inner router sees; a host has none
    inner: "Routes"


class _Choice:
    """The first of some routes that matches a path."""

    def __init__(self, routes: Iterable[Any]) -> None:
        self.targets: dict[str | None, str | _Mount] = {}
        alternatives = []
        for route in routes:
            pattern = getattr(route, "path_regex", None)
            self.targets[name := f"r{len(self.targets)}"] = _target_of(route)
            text = _GROUP_NAME.sub("(?:", pattern.pattern.removeprefix("^")) if pattern else ""
            alternatives.append(f"{text}(?P<{name}>)")
        self.match = re.compile("|".join(alternatives) or "(?!)").match


def _target_of(route: Any) -> str | _Mount:
    if not hasattr(route, "routes"):
        return str(route.path)
    prefix = getattr(route, "path", None) or ""
    if (router := _find_router(route.app)) is None:
        return f"{prefix}/{{path}}"
    return _Mount(prefix, getattr(route, "path_regex", None), Routes(router))


def _is_http(route: Any) -> bool:
    if not hasattr(route, "path_regex"):
        return hasattr(route, "host_regex")
    return hasattr(route, "routes") or "methods" in dir(getattr(route, "original_route", route))


class Routes:
    def __init__(self, router: Any) -> None:
        self.router = router
        self._load()

    def _load(self) -> None:
        routes = self.router.routes
        # FastAPI keeps an included router as one route, and has a function to flatten it.
        flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", list)
        self._routes = list(filter(_is_http, flatten(routes)))
        self._hosts = [route for route in self._routes if hasattr(route, "host_regex")]
        self._methods = {method for route in self._routes for method in getattr(route, "methods", None) or ()}
        self._choices: dict[object, _Choice] = {}
        self._list, self._length, self._loaded_at = routes, len(routes), time.monotonic()

    def _choice(self, method: str | None, scope: Scope) -> _Choice:
        """Among the routes that take this method, or among all for `None`."""
        others = tuple(id(host) for host in self._hosts if not host.matches(scope)[0].value)
        method = method if method is None or method in self._methods else ""
        key = (method, others) if self._hosts else method
        if key not in self._choices:
            self._choices[key] = _Choice(
                route
                for route in self._routes
                if id(route) not in others
                and (method is None or method in (getattr(route, "methods", None) or [method]))
            )
        return self._choices[key]

    def template(self, path: str, scope: Scope) -> str | None:
        if len(self._list) != self._length:
            self._load()
        choice = self._choices.get(scope["method"]) or self._choice(scope["method"], scope)
        if not (match := choice.match(path)):
            if time.monotonic() > self._loaded_at + _LOOK_AGAIN_SECONDS:
                self._load()
            choice = self._choice(None, scope)  # a known route with the wrong method is still that route
            if not (match := choice.match(path)):
                return None
        target = choice.targets[match.lastgroup]
        if isinstance(target, str):
            return target
        template, pattern, inner = target
        if pattern and (mounted := pattern.match(path)):
            path = "/" + mounted["path"]
        rest = inner.template(path, scope)
        return None if rest is None else template + rest
