"""The histograms of queue time and of time to first byte. Their cells are the sum, and then a count for each bucket."""

import json
from collections.abc import Callable

from forkmeter import _native, _switch
from forkmeter._segment import builtin

QUEUE = builtin.PREFIX + b"queue"  # with no label
FIRST_BYTE = builtin.PREFIX + b"first_byte"  # by resource
BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)

_CELLS = len(BOUNDS) + 2
_MOST_LABEL_SETS = 1000  # of one process

_observers: dict[tuple[bytes, tuple[str, ...]], Callable[[float], object]] = {}


class _Stored(_native.Metric):
    observe: Callable[[float], object]


def observer(descriptor: bytes, *labels: str) -> Callable[[float], object]:
    if known := _observers.get((descriptor, labels)):
        return known
    overflow = (_native.OVERFLOW,) * len(labels)
    if len(_observers) > _MOST_LABEL_SETS and labels != overflow:
        return observer(descriptor, *overflow)
    stored, (key, overflow_key) = _Stored(), (json.dumps(each).encode() for each in (labels, overflow))
    bounds = (*BOUNDS, float("inf"))
    stored._describe(descriptor, key, overflow_key, _native.SHARING_TOGETHER, _CELLS, False, False, bounds)
    return _observers.setdefault((descriptor, labels), stored.observe)


if _switch.ENABLED:
    _native.add_fast_methods(_Stored, "histogram")
