"""A metric, or one label set of it, that writes to the segment and remembers its own values."""

import functools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from forkmeter import _native
from forkmeter._log import warn_once
from forkmeter._prometheus import storage, totals
from forkmeter._prometheus.storage import Definition
from forkmeter._segment import attach
from forkmeter._segment.settings import DEFAULT_APP

_LONGEST_HELP = 10_000

# What must show in each segment that this process comes to. A metric brings its children.
declared: "weakref.WeakSet[Stored]" = weakref.WeakSet()
# The last metric of each name that a test has made, which counts though the test keeps no reference to it.
made_in_tests: dict[str, Any] = {}


def multiprocess_folder() -> str | None:
    return os.environ.get("PROMETHEUS_MULTIPROC_DIR", os.environ.get("prometheus_multiproc_dir"))  # noqa: SIM112


@functools.lru_cache(maxsize=1024)
def _shape_of(
    definition: Definition,
) -> tuple[Definition, bytes, bytes, int, tuple[int, bool, bool, tuple[float, ...]]]:
    """What all of a metric's children tell the C core alike. They share these objects too."""
    mode = definition.mode.removeprefix("live")
    bounds = tuple(map(float, definition.parts)) if definition.kind == "histogram" else ()
    return (
        definition,
        definition.encode(),
        definition.key_of([_native.OVERFLOW] * len(definition.label_names)),
        storage.GAUGE_SHARING.get(mode, _native.SHARING_TOGETHER),
        (definition.cells, definition.is_lasting, mode != definition.mode, bounds),
    )


class Stored(_native.Metric):
    _definition: Definition
    _descriptor = b""  # until `_store_as`
    _family_texts: tuple[tuple[int, bytes], ...] = ()

    def _store_as(self, definition: Definition, values: tuple[object, ...]) -> None:
        self._definition, self._descriptor, overflow_key, sharing, rest = _shape_of(definition)
        self._key, self._has_values = definition.key_of(values), bool(values or not definition.label_names)
        sharing = sharing if self._has_values else _native.SHARING_UNSET
        self._describe(self._descriptor, self._key, overflow_key, sharing, *rest)
        self._forgets_at_fork = multiprocess_folder() is not None
        if self._is_removed:
            warn_once(
                f"{definition.name} has too many buckets or states for shared memory, so it stays per process"
            )

    def _declare(self, help: object, is_in_default_registry: bool = False) -> None:
        text = str(help)[:_LONGEST_HELP].encode(errors="backslashreplace")
        self._family_texts = (
            (storage.HELP, text),
            *[(storage.IN_DEFAULT_REGISTRY, b"")] * is_in_default_registry,
        )
        declared.add(self)
        if _appear_in_new_segment not in attach.after_attaching:
            attach.after_attaching.append(_appear_in_new_segment)

    def _appear_unless_early(self) -> None:
        # Defining a metric must not make a segment for the unnamed app just before the app gets its name.
        # And a child that is made only to be read must not give this process a share in a gauge.
        if not totals.current.get() and (_native.attached() or attach.current_settings().app != DEFAULT_APP):
            self._appear()

    def _appear(self) -> None:
        """Show in the segment, at zero if there is nothing there yet."""
        name = self._definition.name
        for variant, text in self._family_texts:
            if not self._write_text(b"", variant, text) and not self._is_removed:
                warn_once(f"the segment has no room for the metric {name}")
        for child in self._stored_children():
            child._appear()
        if self._has_values and self._definition.cells:
            self._show()
            if not self._is_shown() and not self._is_removed:
                warn_once(
                    f"{name} has too many label sets; the rest count under {_native.OVERFLOW} if that fits"
                )

    def _stored_children(self) -> list["Stored"]:
        children = list(getattr(self, "_children", {}).values())
        return [child for child in children if isinstance(child, Stored)]

    # ---- The object's own values, for forkmeter.testing

    def _own_state(self) -> Any:
        return [self._own(cell) for cell in range(self._definition.cells)] if self._has_values else []

    def _set_own_state(self, state: Any) -> None:
        """`None` is how the object began."""
        for cell in range(self._definition.cells if self._has_values else 0):
            self._set_own(cell, state[cell] if state else 0)

    def _is_a_setting(self) -> bool:
        """Whether it was set, as at an import, and not counted up."""
        return self._definition.is_state and not self._has_a_balance()

    def _forget_children(self, keep: Iterable["Stored"]) -> None:
        """Drop all others that nothing else refers to."""


def _everything() -> Iterator[Stored]:
    for metric in list(declared):
        yield from (metric, *metric._stored_children())


def _appear_in_new_segment() -> None:
    for metric in list(declared):
        metric._appear()


def set_aside() -> Callable[[], None]:
    """Start every metric afresh but for its settings, and return what undoes everything since."""
    states = {id(metric): (metric, metric._own_state()) for metric in _everything()}
    for metric, _ in states.values():
        if not metric._is_a_setting():
            metric._set_own_state(None)

    def restore() -> None:
        for metric in _everything():
            metric._set_own_state(states[id(metric)][1] if id(metric) in states else None)
        for metric in list(declared):
            metric._forget_children([child for child in metric._stored_children() if id(child) in states])

    return restore
