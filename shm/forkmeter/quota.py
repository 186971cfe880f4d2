"""Give one view a quota, and ask or reset what a key has left of any quota."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from forkmeter import _native, _switch
from forkmeter._errors import Blocked
from forkmeter._log import warn_once
from forkmeter._rules import quota_keys, quota_schema, refusals, schema, worker
from forkmeter._rules.fields import Rule
from forkmeter._rules.quota_terms import Quota, Terms

__all__ = ["Budget", "budget", "key_function", "limit", "reset"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_of_views: dict[str, "_OfView"] = {}


class Budget(NamedTuple):
    """A key's standing with the limit that has the least left. `reset_after` is the seconds until more is free."""

    limit: int
    period: int
    remaining: int
    reset_after: float


def key_function(name: str) -> Callable[[_Function], _Function]:
    """Let rules use the function as `"key": "function:NAME"`. It is given the request, and returns its key."""
    if not isinstance(name, str) or name.split() != [name]:
        raise TypeError(
            f'a key function needs a name of one word, as in @key_function("user"); not {name!r:.80}'
        )

    def register(function: _Function) -> _Function:
        quota_schema.functions[name] = function
        return function

    return register


class _OfView:
    def __init__(self, rule: Rule, cost: int) -> None:
        self.quota, self._cost = Quota(rule), cost
        self._terms = self.quota.terms()
        shown = json.dumps({name: value for name, value in rule.items() if name != "overrides"})
        self._count = refusals.counter("quota", refusals.name_of("quota", rule), rule["dryRun"], shown)

    def spend(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        rule, web = self.quota.rule, quota_keys.web
        request = web.of_view(args, kwargs) if web else None
        if web and request is not None:
            if not self.quota.takes(web.method(request)):
                return
        elif "key" in rule:
            warn_once(f"the quota {rule['name']!r} finds no metered request; such calls share one budget")
        fits, standing = _native.spend_quota(self._terms, None, request, self._cost)
        self._count(0 if fits else self._cost)
        if rule["dryRun"] or not standing:
            return
        if not fits:
            blocked = Blocked("quota", rule["resources"][0], dict(rule), standing[3] or None)
            blocked._standing = standing
            raise blocked
        if web and request is not None:
            web.show(request, standing)


def limit(
    limit: str,
    *,
    key: str | Callable[[Any], object] | None = "ip",
    name: str | None = None,
    methods: Iterable[str] | None = None,
    cost: int = 1,
    trusted_proxies: int = 0,
    overrides: Mapping[str, str] | None = None,
    shared: bool = False,
    dry_run: bool = False,
) -> Callable[[_Function], _Function]:
    """Give a view a quota of its own, such as `"5/minute"`. Put this below the decorator that routes it.

    The arguments are the fields of a `quota` rule. Views with one `name` share its budgets; by default that is the
    view's module and qualified name. `cost` is how much of them a request spends.

    Raises:
        ValueError: An argument is wrong.
    """
    if callable(limit):
        raise TypeError('limit() needs a limit, as in @quota.limit("5/minute")')
    if not isinstance(cost, int) or not 0 <= cost <= _native.LARGEST_LIMIT:
        raise ValueError(f"cost must be a whole number from 0 to a billion, not {cost!r:.40}")
    given = {
        "limit": limit, "trustedProxies": trusted_proxies, "overrides": overrides, "shared": shared,
        "methods": methods if methods is None or isinstance(methods, str) else list(methods), "dryRun": dry_run,
    }  # fmt: skip

    def decorate(view: _Function) -> _Function:
        import inspect  # slow to import

        if isinstance(view, type):
            raise TypeError(f"put the quota on a method of {view.__name__}, such as get() or dispatch()")
        named = getattr(view, "view_class", view)  # as Django's and Flask's as_view() leave it
        place = f"{named.__module__}.{getattr(named, '__qualname__', type(named).__name__)}"
        # One that is stacked on another has a budget of its own.
        depth = getattr(view, "_forkmeter_quotas", 0) + 1
        own_name = name or (place if depth == 1 else f"{place} ({depth})")
        own_key = quota_schema.named(key, f"{place} ({depth})") if callable(key) else key
        parsed = schema.parse("quota", [given | {"name": own_name, "resources": [place], "key": own_key}])
        if not parsed.rules:
            raise ValueError(parsed.notes[0])
        if not _switch.ENABLED:
            return view
        own = _of_views[own_name] = _OfView(parsed.rules[0], cost)

        def limited(*args: Any, **kwargs: Any) -> Any:
            own.spend(args, kwargs)
            return view(*args, **kwargs)

        async def limited_coroutine(*args: Any, **kwargs: Any) -> Any:
            own.spend(args, kwargs)
            return await view(*args, **kwargs)

        wrapper = functools.wraps(view)(limited_coroutine if inspect.iscoroutinefunction(view) else limited)
        wrapper.__dict__["_forkmeter_quotas"] = depth
        return cast(_Function, wrapper)

    return decorate


def _terms(name: str) -> Terms:
    quotas = {name: each.quota for name, each in _of_views.items()} | worker.quotas()
    if name not in quotas:
        raise LookupError(
            f"there is no quota {name!r:.80}; there are {', '.join(sorted(quotas)[:20]) or 'none'}"
        )
    return quotas[name].terms()


def budget(name: str, key: object = None) -> Budget | None:
    """What a key has left of the named quota, without spending any. `None` if the key is exempt.

    Raises:
        LookupError: No quota has that name.
    """
    standing = _native.look_at_quota(_terms(name), key, None)[1] if _switch.ENABLED else None
    return Budget(*standing) if standing else None


def reset(name: str, key: object = None) -> None:
    """Give a key its whole budget of the named quota back.

    Raises:
        LookupError: No quota has that name.
    """
    if _switch.ENABLED:
        _native.reset_quota(_terms(name), key, None)
