"""Which rules cover a request whose resource's name the client could choose.

A request's resource is its root path and its route. A client can often pick the root, and a route can have several
spellings, such as one for each language. Before such a call begins, its adapter leaves a `Spelling` in `known`.

A rule covers the request if it matches any spelling of the route, with no root or with the rule's own. That is the
shortest root under which the rule matches one of the app's real routes. So `/shop/login` is `/login` under `/shop`,
unless the app has a route `/shop/login`. This needs nothing but the rule and the app, so all workers agree.
"""

import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, Protocol

Matches = Callable[[str], object]

_LITERAL_START = re.compile(r"\^?((?:[^\\^$*+?{}\[\]|()]|\\\W)*)")


class App(Protocol):
    own_root: str  # the one that its server was configured with
    roots: dict[str, None]  # the others that this process has served

    def real_routes(self) -> Iterable[str]: ...


class Spelling(NamedTuple):
    app: App
    root: str
    routes: tuple[str, ...]  # in the same order whichever of them was asked for
    is_claimed: bool  # whether the root may be the client's choice
    mounts: tuple[str, ...] = ()  # where a dispatcher has other apps


known: dict[str, Spelling] = {}


def literal_start(expression: str) -> str:
    """What a regular expression spells out before its first choice."""
    return re.sub(r"\\(\W)", r"\1", _LITERAL_START.match(expression)[1])  # type: ignore[index]


def covered_as(resource: str, start: str, matches: Matches) -> str | None:
    """The one name under which a rule counts all spellings of this resource, or `None` if it does not cover it.

    `start` is the text that the rule's names begin with.
    """
    if (spelling := known.get(resource)) is None:
        return resource if matches(resource) else None
    app, first = spelling.app, spelling.routes[0]

    def covers(root: str) -> bool:
        return any(matches(root + route) for route in spelling.routes)

    if covers(app.own_root) or covers(""):
        return app.own_root + first
    roots = [start[:end] for end in range(len(start)) if start[end] == "/"]
    for position, root in enumerate(roots):
        if covers(root) and not _has_routes_under(roots[:position], app, matches):
            return root + first if _may_stand_for(spelling, root) else None
    if matches(resource) or covers(spelling.root):
        return first
    # An expression such as /[a-z]+/login names no root, and one that has been served has to do.
    is_served = spelling.is_claimed and any(map(covers, list(app.roots)))
    return first if is_served and not _has_routes_under(roots, app, matches) else None


def names_for(resource: str, names: Collection[str]) -> list[str]:
    """Those of these names, which are no patterns, that cover the resource."""
    if (spelling := known.get(resource)) is None:
        return [resource] if resource in names else []
    return [
        name for name in names if name.endswith(spelling.routes) and covered_as(resource, name, name.__eq__)
    ]


def _has_routes_under(roots: list[str], app: App, matches: Matches) -> bool:
    return any(matches(root + route) for route in app.real_routes() for root in roots)


def _may_stand_for(spelling: Spelling, root: str) -> bool:
    if root == spelling.root:
        return True
    if not spelling.is_claimed or any(mount + "/" in root + "/" for mount in spelling.mounts):
        return False
    # Under /shop, a rule on /shop/old/ is one on a route that has gone, and not one on / under /shop/old.
    return not (spelling.root and root.startswith(spelling.root + "/")) or root in spelling.app.roots
