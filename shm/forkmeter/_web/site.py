"""Which router an ASGI middleware asks for a request's route."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from importlib import import_module

from forkmeter._rules import renamed
from forkmeter._web.exchange import Onward
from forkmeter._web.inside import Inside, framework_of, hooks_for, look_inside
from forkmeter._web.names import Names
from forkmeter._web.routes import IN_A_ROUTER, Routes, Scope, explicit_in, find_router, guard_router

# A request's root path, the route below it or `None`, and what makes one name of the two.
Found = tuple[str, str | Onward | None, Names | None]
Route = Callable[[Scope], Found]

# Those that put the user's middleware between their router and the handler. Each has `route_within(scope)` and
# `arguments(scope)`.
_ROUTING_FIRST = ("connexion", "litestar")


def below(root: str | None, path: str) -> tuple[str, str]:
    if root and (path == root or path.startswith(root + "/")):
        return root, path[len(root) :]
    return root or "", path


class Site:
    """An ASGI app, with whatever routers lie in and around it."""

    def __init__(self, app: object, router: object = None, around: Iterable[object] = ()) -> None:
        self._app, self._around = app, around
        self._router = router or find_router(app)
        self.has_router = self._router is not None
        self._root: str = getattr(self._router, "root_path", "")  # FastAPI's own, if wrapped from outside
        self._may_be_routed_first = framework_of(self._router) is None
        self._routes: dict[int, Routes] = {}
        # The routes, once they have served a request of the usual kind: no mount above, no root path.
        self.rootless: Routes | None = None

    @cached_property
    def inside(self) -> Inside:
        found = look_inside(
            self._app, around=[self._router, getattr(self._router, "router", None), *self._around]
        )
        if self._router is None:
            return found
        guard_router(self._app)
        return Inside(found.has_framework, found.explicit + explicit_in(self._router))

    def route(self, scope: Scope, is_outermost: bool) -> Found | None:
        """`None` if there is no router to ask."""
        if self._may_be_routed_first and (around := framework_of(scope.get("app"))) in _ROUTING_FIRST:
            found: Found | None = hooks_for(around).route_within(scope)
            if found:
                if type(found[1]) is str:
                    renamed.note("asgi", found[0] + found[1])
                return found
        if is_outermost:
            # Inside a mounted app, start again from the outermost router, so that the mount is a template too.
            router = self._outermost(scope)
            root, path = self.split(scope)
        else:
            router = self._router
            root, path = below(self._root or scope.get("root_path"), scope["path"])
        if (routes := self._routes_of(router)) is None:
            return None
        if (
            router is self._router
            and not root
            and not self.inside.has_adapter
            and routes.names.serve_rootless()
        ):
            self.rootless = routes
        self._may_be_routed_first = False
        return root, routes.template(path, scope), routes.names

    def arguments(self, scope: Scope) -> Mapping[str, object]:
        """Those of the request's route and its mounts, as the framework converts them."""
        if (around := framework_of(scope.get("app"))) in _ROUTING_FIRST:
            found: Mapping[str, object] = hooks_for(around).arguments(scope)
            return found
        routes = self._routes_of(self._outermost(scope))
        return routes.arguments(self.split(scope)[1], scope) if routes else {}

    def request(self, scope: Scope) -> object:
        """The framework's own, with the route's arguments; or the scope if there is no framework."""
        framework = framework_of(scope.get("app")) or framework_of(self._router)
        if framework not in ("connexion", "litestar", "starlette"):
            return scope
        kind = import_module("litestar" if framework == "litestar" else "starlette.requests").Request
        return kind({**scope, "path_params": self.arguments(scope)})

    def _outermost(self, scope: Scope) -> object:
        return scope.get(IN_A_ROUTER) or self._router or find_router(scope.get("app"))

    def _routes_of(self, router: object) -> Routes | None:
        if router is not None and id(router) not in self._routes:
            self._routes[id(router)] = Routes(router, is_above_us=router is not self._router)
        return self._routes.get(id(router))

    def split(self, scope: Scope) -> tuple[str, str]:
        """The outermost app's root path, and the path below it."""
        return below(scope.get("app_root_path", self._root or scope.get("root_path")), scope["path"])
