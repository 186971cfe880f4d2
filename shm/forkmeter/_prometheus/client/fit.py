"""Whether the installed prometheus_client is made as our classes expect. Its version number plays no part."""

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import metrics

_NEEDED = ("_metric_init", "_samples", "_multi_samples", "_child_samples", "_is_parent", "_get_metric")
# For a child of each class: the attributes that hold its numbers, and how many each holds with one bucket.
_VALUES = {
    "Counter": {"_value": 1},
    "Gauge": {"_value": 1},
    "Summary": {"_count": 1, "_sum": 1},
    "Histogram": {"_sum": 1, "_buckets": 2},
}
_OPTIONS: dict[str, dict[str, object]] = {"Histogram": {"buckets": [1]}, "Enum": {"states": ["a"]}}
_ATTRIBUTES = {
    "Gauge": ("_multiprocess_mode",),
    "Histogram": ("_upper_bounds",),
    "Enum": ("_states", "_value"),
    "Info": ("_value",),
}
_COMMON = ("_name", "_type", "_unit", "_documentation", "_labelnames", "_labelvalues")

NAMES = ("Counter", "Enum", "Gauge", "Histogram", "Info", "Summary")


def metric_init_with(stock: Any, values: object) -> Callable[[Any], None]:
    """The class's own `_metric_init`, with `values` in place of that module. No other thread is affected."""
    function = stock._metric_init
    names = {**function.__globals__, "values": values}
    return types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)


class _Probe:
    def __init__(self, *args: object, **kwargs: object) -> None: ...


def _differences(name: str) -> Iterator[str]:
    stock = getattr(metrics, name)
    yield from (f"{name} has no {method}" for method in _NEEDED if not hasattr(stock, method))
    init = metric_init_with(stock, types.SimpleNamespace(ValueClass=_Probe))
    parent = type(name, (stock,), {"_metric_init": init})(
        "m", "", ["a"], registry=None, **_OPTIONS.get(name, {})
    )
    child = parent.labels("x")
    if getattr(parent, "_metrics", None) != {("x",): child}:
        yield f"{name} does not keep its children in _metrics"
    yield from (
        f"{name} has no {each}" for each in _COMMON + _ATTRIBUTES.get(name, ()) if not hasattr(child, each)
    )
    held = {each: value if isinstance(value, list) else [value] for each, value in vars(child).items()}
    counts = {each: sum(isinstance(value, _Probe) for value in values) for each, values in held.items()}
    if {each: count for each, count in counts.items() if count} != _VALUES.get(name, {}):
        yield f"{name} keeps its values in other attributes"


@functools.cache
def sums_with_negative_bounds() -> bool:
    stock: Any = metrics.Histogram
    stock = getattr(stock, "_stock_class", stock)
    value = types.SimpleNamespace(get=float, get_exemplar=lambda: None)
    child = types.SimpleNamespace(_upper_bounds=[-1.0], _buckets=[value], _sum=value, _created=0.0)
    try:
        return any(sample.name == "_sum" for sample in stock._child_samples(child))
    except Exception:
        return True


def difference() -> str:
    """The first that would keep our classes from working, or nothing."""
    try:
        return next((each for name in NAMES for each in _differences(name)), "")
    except Exception as error:
        return f"trying its classes raised {error!r}"
