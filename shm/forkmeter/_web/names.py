"""Name a request by its root path and its route, and tell the rules what the name stands for.

`_rules/spellings.py` tells what they make of that.
"""

import os
import sys
from collections.abc import Callable, Iterable
from time import monotonic
from types import FrameType

from forkmeter import _native
from forkmeter._log import warn_once
from forkmeter._rules.spellings import Spelling, known

MOST_ROOTS = 20  # that the app's workers have lately served, besides the configured one
_MOST_ROOTS_EVER = 200  # in one process
_LONGEST_ROOT = 200
_MOST_NAMES = 10_000
_RENEW_SECONDS = 30  # a root that is not used loses its place on the roster


class Names:
    """Those of one app. A framework whose routes have several spellings overrides `spellings`."""

    def __init__(self, list_routes: Callable[[], Iterable[str]], own_root: str | None = None) -> None:
        self._list_routes = list_routes
        self.own_root = (own_root or os.environ.get("SCRIPT_NAME", "")).rstrip("/")
        self.roots: dict[str, None] = {}
        # Once this is set, a request with no root is named by its route alone, and need not ask.
        self.is_rootless = False
        self._met: set[str] = set()  # also those of mounted apps, which are not listed
        self._names: dict[tuple[str, str], str] = {}
        self._renew_at = 0.0

    def real_routes(self) -> Iterable[str]:
        yield from list(self._met)
        try:
            yield from self._list_routes()
        except Exception:
            warn_once("cannot list the app's routes, so a rule may cover too many", with_traceback=True)

    def spellings(self, route: str) -> tuple[str, ...]:
        return (route,)

    def serve_rootless(self) -> bool:
        """Note that the app gets requests with no root, whose names no made-up one may then take."""
        if not self.is_rootless and not self.own_root:
            self.is_rootless = True
            for route in self.real_routes() if known else ():
                if route in known and route not in known[route].routes:
                    _forget(route)
        return self.is_rootless

    def __call__(self, root: str, route: str) -> str:
        if (name := self._names.get((root, route))) is None or (root and monotonic() > self._renew_at):
            if len(self._names) > _MOST_NAMES or monotonic() > self._renew_at:
                self._names, self._renew_at = {}, monotonic() + _RENEW_SECONDS
            name = self._name(root, route)
            if len(root) <= _LONGEST_ROOT:
                self._names[root, route] = name
        return name

    def _name(self, root: str, route: str) -> str:
        if not root:
            self.serve_rootless()
        mount, mounts = _dispatched()
        outer = root.removesuffix(mount)
        self._met.add(mount + route)
        routes = tuple(mount + each for each in self.spellings(route))
        spelling = Spelling(self, outer, routes, self.own_root not in (root, outer), mounts)
        if (not (spelling.is_claimed and outer) or self._admits(outer)) and self._takes(
            root + route, spelling
        ):
            return root + route
        shared = _native.OVERFLOW + mount + route
        known[shared] = spelling._replace(root=_native.OVERFLOW)
        return shared

    def _admits(self, root: str) -> bool:
        has_room = root in self.roots or (len(self.roots) < _MOST_ROOTS_EVER and len(root) <= _LONGEST_ROOT)
        if not (has_room and _native.admit_to_roster("root paths", root, MOST_ROOTS)):
            warn_once(
                f"requests come with over {MOST_ROOTS} root paths, so the rest count under {_native.OVERFLOW!r}"
            )
            return False
        if root not in self.roots:
            self.roots[root] = None
            _native.refresh()
        return True

    def _takes(self, name: str, spelling: Spelling) -> bool:
        """/login under /admin and /admin/login have one name. It goes to the one that is less likely made up."""
        if (
            spelling.is_claimed
            and self.is_rootless
            and name not in spelling.routes
            and name in self.real_routes()
        ):
            return False
        if (holder := known.get(name)) and holder[1:] != spelling[1:]:
            is_same_route = (holder.root, holder.routes[0]) == (spelling.root, spelling.routes[0])
            if (holder.is_claimed, len(holder.root)) <= (spelling.is_claimed, len(spelling.root)):
                return is_same_route or not spelling.is_claimed
            _forget(name)
        if spelling.is_claimed or spelling.routes != (name,) or spelling.mounts:
            known[name] = spelling
        return True


def _forget(name: str) -> None:
    if (spelling := known.pop(name, None)) and isinstance(spelling.app, Names):
        spelling.app._names = {}
        _native.refresh()


def _dispatched() -> tuple[str, tuple[str, ...]]:
    """Where Werkzeug's dispatchers have mounted the app that serves this request, and all their mounts.

    Nothing in the environ tells a mount, which is part of a real route, from the rest of the root. Their frames do.
    """
    dispatcher = getattr(sys.modules.get("werkzeug.middleware.dispatcher"), "DispatcherMiddleware", None)
    mount, mounts = "", tuple[str, ...]()
    frame: FrameType | None = sys._getframe()
    while dispatcher and frame:
        if frame.f_code is dispatcher.__call__.__code__:
            table, script = frame.f_locals["self"].mounts, frame.f_locals.get("script", "")
            mount, mounts = (script if script in table else "") + mount, (*mounts, *filter(None, table))
        frame = frame.f_back
    return mount, mounts
